"""Typed settings. Each part of jaxdepth declares its own in a frozen dataclass."""

import dataclasses
import math
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from jaxdepth.runtime.errors import InputError, unknown

S = TypeVar("S")


class Rule(NamedTuple):
    """A condition on a value. Attach it to a type with `Annotated`."""

    holds: Callable[[Any], bool]
    demand: str  # completes "KEY must be ..."


ABOVE_ZERO = Rule(lambda value: value > 0, "above 0")
Count = Annotated[int, ABOVE_ZERO]
Positive = Annotated[float, ABOVE_ZERO]
Fraction = Annotated[float, Rule(lambda value: value <= 1, "between 0 and 1")]


def setting(
    default: Any,
    description: str,
    *,
    optional: bool = False,
    used_if: Callable[[Any], Any] | None = None,
    traced: bool = False,
) -> Any:
    """Declare a field of a dataclass of settings.

    Args:
        default: the value in a recipe that does not state one.
        description: its text in the reference of the settings.
        optional: true if the default switches a feature off. A recipe then does not show it.
        used_if: tells from the whole dataclass whether this setting has any effect.
        traced: true for a number that is an argument of the compiled step, so that a new value
            compiles nothing.
    """
    metadata = {
        "description": description,
        "optional": optional,
        "used_if": used_if,
        "traced": traced,
    }
    return dataclasses.field(default=default, metadata=metadata)


def defaults(kind: Any) -> dict[str, Any]:
    """Return the default of each field of a dataclass."""
    return {field.name: field.default for field in dataclasses.fields(kind)}


def read(kind: type[S], values: Mapping[str, Any], prefix: str = "") -> S:
    """Check the values against a dataclass's types and build it. An error names the first bad key."""
    hints = typing.get_type_hints(kind, include_extras=True)
    for name, value in values.items():
        if name not in hints:
            raise unknown("key", prefix + name, [prefix + known for known in hints])
        check(prefix + name, value, hints[name])
    return kind(**values)


def check(key: str, value: Any, hint: Any = Any) -> None:
    """Refuse a value that breaks its type's rules, and any number that is negative or not finite."""
    if isinstance(value, int | float) and not 0 <= value < math.inf:
        raise InputError(f"{key} must be finite and not negative, not {value}.")
    for rule in _rules(hint):
        if not rule.holds(value):
            raise InputError(f"{key} must be {rule.demand}, not {value}.")


def _rules(hint: Any) -> list[Rule]:
    arguments = typing.get_args(hint)
    if typing.get_origin(hint) is Annotated:
        return list(arguments[1:])
    if typing.get_origin(hint) is Literal:
        *others, last = map(str, arguments)
        return [Rule(arguments.__contains__, f"{', '.join(others)} or {last}")]
    return []


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings as one dictionary with dotted keys, such as `encoder.name`."""
    flat = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Return settings with dotted keys as nested dictionaries. It undoes `flatten`."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *groups, name = key.split(".")
        place = nested
        for group in groups:
            place = place.setdefault(group, {})
        place[name] = value
    return nested
