"""The factor on each parameter's learning rate, from rules over the parameters' names."""

import fnmatch
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from flax import nnx
from jax.extend.core import Var

from jaxdepth.methods.networks import Networks
from jaxdepth.models.arrays import AdapterParam, ScaleParam, Skeleton, StackedParam, variables
from jaxdepth.models.network import DepthNetwork
from jaxdepth.runtime.errors import InputError
from jaxdepth.training.config.run import OptimizerSettings

Rate = float | tuple[float, ...]  # one factor, or one for each layer of a stack
_ENCODER = "depth.encoder."


def parameter_rates(
    networks: Networks, settings: OptimizerSettings, inputs: Mapping[str, Any]
) -> dict[str, Rate]:
    """Return the factor of each parameter, by name. `inputs` has the shapes of the network's."""
    parameters = {
        name: variable
        for name, variable in variables(networks).items()
        if isinstance(variable, nnx.Param)
    }
    factors = {name: _part_factor(name, parameters[name], settings) for name in parameters}
    for pattern, factor in parse_rules(settings.rates):
        for name in _matching(pattern, list(parameters)):
            factors[name] *= factor

    rates: dict[str, Rate] = dict(factors)
    if settings.layer_decay < 1:
        layers = layer_numbers(networks.depth, inputs)
        last = max(max(numbers) for numbers in layers.values())
        for own_name, numbers in layers.items():
            name = f"depth.{own_name}"
            decayed = [factors[name] * settings.layer_decay ** (last - n) for n in numbers]
            rates[name] = tuple(decayed) if len(decayed) > 1 and factors[name] else decayed[0]
    return rates


def parse_rules(text: str) -> list[tuple[str, float]]:
    """Return the patterns and the factors of `optimizer.rates`."""
    rules = []
    for rule in filter(None, text.split("+")):
        pattern, _, number = rule.rpartition(":")
        try:
            factor = float(number)
        except ValueError:
            factor = math.nan
        if not pattern or not 0 <= factor < math.inf:
            raise InputError(
                f"optimizer.rates has the rule '{rule}'. Write PATTERN:FACTOR, with a factor of 0 "
                "or more, and join rules with +, as in pose.*:0.1+depth.encoder.*:0."
            )
        rules.append((pattern, factor))
    return rules


def layer_numbers(network: DepthNetwork, inputs: Mapping[str, Any]) -> dict[str, list[int]]:
    """Number the encoder's layers in the order in which it runs them.

    A layer is a block in a list or in a stack, or else a module with a kernel and the
    normalisation after it. Adapters belong to none.

    Returns:
        For each parameter, its layer's number. A stacked parameter has one for each of its layers.
    """
    own = variables(network)
    first_numbers: dict[str, int] = {}  # of each block
    last = 0
    numbers = {}
    names = [name for name in _in_order_of_use(network, inputs) if _is_in_a_layer(own[name])]
    with_kernel = {_block_of(name) for name in names if name.endswith("kernel")}
    for name in names:
        block = _block_of(name)
        count = len(own[name].get_value()) if isinstance(own[name], StackedParam) else 1
        if block not in first_numbers:
            starts_a_layer = block in with_kernel
            first_numbers[block] = last + 1 if starts_a_layer else max(last, 1)
            last += count if starts_a_layer else 0
        numbers[name] = [first_numbers[block] + n for n in range(count)]
    return numbers


def _is_in_a_layer(variable: nnx.Variable) -> bool:
    return isinstance(variable, nnx.Param) and not isinstance(variable, AdapterParam)


def _block_of(name: str) -> str:
    """Return an array's name up to the end of its first indices, or else the name of its module."""
    in_list = re.match(r".*?(\.\d+)+(?=\.)", name)
    return in_list.group() if in_list else name.rpartition(".")[0]


def _in_order_of_use(network: DepthNetwork, inputs: Mapping[str, Any]) -> list[str]:
    """Return the names of the arrays that the encoder reads, by tracing it."""
    skeleton = Skeleton.of(network)
    arrays = [variable.get_value() for variable in variables(network).values()]

    def encode(arrays: Sequence[Any], inputs: Mapping[str, Any]) -> Any:
        return skeleton.build(dict(zip(skeleton.names, arrays, strict=True))).encode(inputs)

    program = jax.make_jaxpr(encode)(arrays, inputs).jaxpr
    name_of = dict(zip(program.invars, skeleton.names, strict=False))
    operands = (value for step in program.eqns for value in step.invars if isinstance(value, Var))
    return list(dict.fromkeys(name_of[value] for value in operands if value in name_of))


def _part_factor(name: str, variable: nnx.Variable, settings: OptimizerSettings) -> float:
    """Return the factor of the encoder, the decoder or the scale. Adapters are new, and get 1."""
    if isinstance(variable, ScaleParam):
        return settings.scale_rate
    if name.startswith(_ENCODER) and not isinstance(variable, AdapterParam):
        return settings.encoder_rate
    return settings.decoder_rate if name.startswith("depth.decoder.") else 1.0


def _matching(pattern: str, names: Sequence[str]) -> list[str]:
    matches = [name for name in names if fnmatch.fnmatchcase(name, pattern)]
    if not matches:
        examples = {name.rsplit(".", max(name.count(".") - 1, 0))[0]: name for name in names}
        raise InputError(
            f"The pattern '{pattern}' of optimizer.rates matches no weight. Their names are like "
            f"{', '.join(list(examples.values())[:4])}, and * stands for any text."
        )
    return matches
