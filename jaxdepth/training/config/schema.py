"""Which settings exist. Each part declares its own, and this file collects them by dotted key."""

import dataclasses
import functools
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from jaxdepth.data.loader_settings import DataSettings
from jaxdepth.methods.augment.pipeline import AUGMENTATIONS, AugmentSettings
from jaxdepth.methods.registry import TERMS, providers_of
from jaxdepth.methods.setup import EncoderSettings
from jaxdepth.methods.term import Choice, Term
from jaxdepth.models.decoders.registry import DECODERS, decoder_kind
from jaxdepth.runtime.settings import Fraction, Values, dotted, group_of
from jaxdepth.training.config.run import OptimizerSettings, RunSettings
from jaxdepth.training.optimizers import OPTIMIZERS, optimizer_keys

Part = type | Choice  # a dataclass of settings, or a choice between several

DECODER = Choice(
    "decoder.name",
    "monodepth2",
    DECODERS.keys,
    lambda name: decoder_kind(name).settings,
    "The decoder. Each brings its own keys under `decoder.`.",
    shares_keys=True,
)
OPTIMIZER = Choice(
    "optimizer.name",
    "adamw",
    OPTIMIZERS.keys,
    optimizer_keys,
    "The [optimiser](extending.md#optimisers). Its own arguments become keys, such as "
    "`optimizer.b2`.",
)
# The parts that every run has. The others come with its terms.
COMMON_PARTS: tuple[Part, ...] = (
    RunSettings,
    OPTIMIZER,
    OptimizerSettings,
    EncoderSettings,
    DECODER,
    AugmentSettings,
    DataSettings,
)


class Declaration(NamedTuple):
    """What is known about one setting. `runtime.settings.setting` explains the last four."""

    default: Any
    hint: Any  # its type, with any rules
    description: str = ""
    optional: bool = False
    traced: bool = False
    is_used: Callable[[Mapping[str, Any]], Any] = lambda values: True


def weighted_terms(values: Mapping[str, Any]) -> dict[str, Term]:
    """Return the terms whose weight is not 0."""
    return {name: term for name, term in TERMS.items() if values.get(f"loss.{name}")}


def parts_of(terms: Iterable[Term]) -> list[Part]:
    """Return the parts of a run that has these terms."""
    terms = list(terms)
    parts = list(COMMON_PARTS)
    for provider in providers_of(terms):
        parts += provider.settings
    for term in terms:
        parts += term.settings
    return list(dict.fromkeys(parts))


def choices() -> list[Choice]:
    """Return every setting that chooses further keys."""
    return [part for part in parts_of(TERMS.values()) if isinstance(part, Choice)]


def keys_of_choice(choice: Choice, name: str) -> dict[str, Declaration]:
    """Return the settings that one value of a choice brings."""
    return keys_of_dataclass(choice.settings_for(name), choice.group)


def keys_of_all_choices(choice: Choice) -> dict[str, Declaration]:
    """Return the settings that any value of a choice brings."""
    keys: dict[str, Declaration] = {}
    for name in choice.names():
        keys |= keys_of_choice(choice, name)
    return keys


def active_keys(values: Mapping[str, Any]) -> dict[str, Declaration]:
    """Return the settings of a run that has these weights and makes these choices."""
    keys = weights_and_chances()
    for part in parts_of(weighted_terms(values).values()):
        keys |= keys_of_part(part, values)
    return keys


def known_keys(values: Mapping[str, Any]) -> dict[str, Declaration]:
    """Return every setting that any run can have. These values' choices give the defaults."""
    keys = weights_and_chances()
    for choice in choices():
        keys |= keys_of_all_choices(choice)
    for part in parts_of(TERMS.values()):
        is_unknown = isinstance(part, Choice) and chosen_name(part, values) not in part.names()
        keys |= keys_of_part(part, {} if is_unknown else values)
    return keys


def chosen_name(choice: Choice, values: Mapping[str, Any]) -> str:
    """Return what these values choose."""
    return values.get(choice.key, choice.default)


def keys_of_part(part: Part, values: Mapping[str, Any]) -> dict[str, Declaration]:
    """Return the settings of one part."""
    if not isinstance(part, Choice):
        return keys_of_dataclass(part, group_of(part))
    own_key = {part.key: Declaration(part.default, str, part.description)}
    return own_key | keys_of_choice(part, chosen_name(part, values))


@functools.cache
def keys_of_dataclass(kind: type, group: str) -> dict[str, Declaration]:
    """Return the settings that a dataclass declares."""
    hints = typing.get_type_hints(kind, include_extras=True)
    keys = {}
    for field in dataclasses.fields(kind):
        declaration = Declaration(
            default=field.default,
            hint=hints[field.name],
            description=field.metadata.get("description", ""),
            optional=field.metadata.get("optional", False),
            traced=field.metadata.get("traced", False),
        )
        if field.metadata.get("used_if"):
            is_used = functools.partial(_is_used, field.metadata["used_if"], kind, group)
            declaration = declaration._replace(is_used=is_used)
        keys[dotted(group, field.name)] = declaration
    return keys


def _is_used(used_if: Callable[[Any], Any], kind: type, group: str, values: Mapping) -> Any:
    return used_if(Values(values).of(kind, group))


def weights_and_chances() -> dict[str, Declaration]:
    """Return the weight of each term, and the chance of each augmentation that a user has added."""
    keys = {}
    for name, term in TERMS.items():
        keys[f"loss.{name}"] = Declaration(0.0, float, term.description, optional=True)
    for name in AUGMENTATIONS:
        keys[f"augment.{name}"] = Declaration(0.0, Fraction, optional=True)
    return keys
