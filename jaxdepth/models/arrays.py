"""A module as a flat dictionary of named arrays: the form that is trained and stored."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import jax
from flax import nnx
from jaxtyping import Array

from jaxdepth.runtime.errors import InputError

Arrays = dict[str, Array]
M = TypeVar("M", bound=nnx.Module)


class ScaleParam(nnx.Param):
    """A logarithm of the scene's scale. It must travel far in few steps, so it has its own rate."""


class AdapterParam(nnx.Param):
    """A change to frozen weights. It learns though its encoder does not."""


class StackedParam(nnx.Param):
    """The weights of many layers along a leading axis, for `kernels.blocks.scan_layers`."""


def variables(module: nnx.Module) -> dict[str, nnx.Variable]:
    """The module's own variables, by names such as `encoder.layer1.0.conv1.kernel`."""
    flat = nnx.to_flat_state(nnx.state(module))
    return {".".join(map(str, path)): variable for path, variable in flat}


def arrays_of(module: nnx.Module) -> Arrays:
    """The values of the module's variables."""
    return {name: variable.get_value() for name, variable in variables(module).items()}


def under(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays of one network, such as `depth` or `depth.encoder`, under its own names."""
    start = f"{prefix}."
    return {k.removeprefix(start): v for k, v in arrays.items() if k.startswith(start)}


def check_shapes(found: Mapping[str, Any], expected: Mapping[str, Any], source: str) -> None:
    """Stops at a missing, extra or mis-shaped tensor, and names it."""
    for name in sorted(found.keys() | expected.keys()):
        if name not in found:
            raise InputError(f"{source} lacks the tensor '{name}'. Is it for another network?")
        if name not in expected:
            raise InputError(f"{source} has an extra tensor '{name}'. Is it for another network?")
        if found[name].shape != expected[name].shape:
            raise InputError(
                f"'{name}' in {source} has shape {found[name].shape}, not {expected[name].shape}."
            )


def assign(module: nnx.Module, arrays: Mapping[str, Any], source: str) -> None:
    """Replaces every array of the module. Its adapters may stay as they are."""
    own = variables(module)
    kept = {name: own[name].get_value() for name in Skeleton.of(module).names_of(AdapterParam)}
    check_shapes(arrays := kept | dict(arrays), arrays_of(module), source)
    for name, variable in own.items():
        variable.set_value(jax.device_put(arrays[name]))


@dataclasses.dataclass(frozen=True)
class Skeleton(Generic[M]):
    """A module without its arrays. It is static and hashable, so jitted code can hold it."""

    graph: nnx.GraphDef[M]
    tree: Any
    names: tuple[str, ...]
    types: tuple[type[nnx.Variable], ...]

    @classmethod
    def of(cls, module: M) -> "Skeleton[M]":
        graph, state = nnx.split(module)
        found = variables(module)
        types = tuple(map(type, found.values()))
        return cls(graph, jax.tree.structure(state), tuple(found), types)

    def names_of(self, kind: type[nnx.Variable]) -> set[str]:
        return {n for n, each in zip(self.names, self.types, strict=True) if issubclass(each, kind)}

    def build(self, arrays: Mapping[str, Array]) -> M:
        return nnx.merge(self.graph, self.tree.unflatten(arrays[name] for name in self.names))
