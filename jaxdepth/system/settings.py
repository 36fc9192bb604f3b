"""Typed settings. Each part of jaxdepth owns a frozen dataclass, and `read` fills and checks it."""

import dataclasses
import math
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from jaxdepth.system.errors import InputError, unknown

S = TypeVar("S")


class Rule(NamedTuple):
    holds: Callable[[Any], bool]
    demand: str  # completes "KEY must be ..."


ABOVE_ZERO = Rule(lambda value: value > 0, "above 0")
Count = Annotated[int, ABOVE_ZERO]
Positive = Annotated[float, ABOVE_ZERO]
Share = Annotated[float, Rule(lambda value: value <= 1, "between 0 and 1")]


def defaults(kind: Any) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(kind)}


def read(kind: type[S], values: Mapping[str, Any], prefix: str = "") -> S:
    """Raises an InputError that names the first bad key."""
    hints = typing.get_type_hints(kind, include_extras=True)
    for name, value in values.items():
        if name not in hints:
            raise unknown("key", prefix + name, [prefix + known for known in hints])
        check(prefix + name, value, hints[name])
    return kind(**values)


def check(key: str, value: Any, hint: Any = Any) -> None:
    """Beside what its type asks, every number must be finite and not negative."""
    if isinstance(value, int | float) and not 0 <= value < math.inf:
        raise InputError(f"{key} must be finite and not negative, not {value}.")
    origin, arguments, rules = typing.get_origin(hint), typing.get_args(hint), []
    if origin is Literal:
        *first, last = map(str, arguments)
        rules = [Rule(arguments.__contains__, f"{', '.join(first)} or {last}")]
    elif origin is Annotated:
        rules = list(arguments[1:])
    for holds, demand in rules:
        if not holds(value):
            raise InputError(f"{key} must be {demand}, not {value}.")
