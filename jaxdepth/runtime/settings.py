"""Typed settings. Each part of jaxdepth declares its own in a frozen dataclass."""

import dataclasses
import inspect
import math
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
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
    """Build a dataclass from values that fit its types. An error names the first bad key."""
    hints = typing.get_type_hints(kind, include_extras=True)
    for name, value in values.items():
        if name not in hints:
            raise unknown("key", prefix + name, [prefix + known for known in hints])
        check(prefix + name, value, hints[name])
    return kind(**values)


def check(key: str, value: Any, hint: Any = Any) -> None:
    """Refuse a value that breaks its type's rules, and a negative or infinite number."""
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


class Values(Mapping[str, Any]):
    """Settings by dotted key. It is read-only and hashable, so a compiled step can hold it."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = dict(values)

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(frozenset(self._values.items()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._values})"

    def of(self, kind: type[S], group: str | None = None) -> S:
        """Return one group of settings as its dataclass. A key that is absent has its default.

        Args:
            kind: the dataclass.
            group: the keys' prefix, such as "pose". By default, the dataclass's own `group`.
        """
        group = group_of(kind) if group is None else group
        keys = {name: dotted(group, name) for name in defaults(kind)}
        return kind(**{name: self[key] for name, key in keys.items() if key in self})


def group_of(kind: Any) -> str:
    """Return the prefix of a dataclass's keys, which it states in its class attribute `group`."""
    return kind.group


def dotted(group: str, name: str) -> str:
    """Return the key of a setting. Those of the run as a whole are in the group ""."""
    return f"{group}.{name}" if group else name


def keyword_settings(
    function: Callable[..., Any], group: str, leave_out: Collection[str] = ()
) -> type:
    """Make a dataclass of settings from a function's arguments that have a plain default.

    Args:
        function: its arguments whose default is a number, a boolean or text become settings.
        group: the keys' prefix.
        leave_out: the names of arguments that are not settings.
    """
    fields = []
    for name, parameter in inspect.signature(function).parameters.items():
        if name not in leave_out and isinstance(parameter.default, bool | int | float | str):
            field = setting(parameter.default, "", optional=True)
            fields.append((name, type(parameter.default), field))
    return dataclasses.make_dataclass("Keywords", fields, namespace={"group": group}, frozen=True)
