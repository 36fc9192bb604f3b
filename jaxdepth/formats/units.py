"""Numbers and lengths in a data spec."""

import math
import re

from jaxdepth.runtime.errors import InputError

UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_USUAL = {"camera_height": (0.02, 10.0), "baseline": (0.002, 2.0)}  # metres


def positive(option: str, text: str) -> float:
    """The value of a numeric option, or 0 if it is empty."""
    if text and not 0 < _number(text) < math.inf:
        raise InputError(f"{option} must be a number above 0, with no unit, not '{text}'.")
    return _number(text)


def metres(option: str, text: str) -> float:
    """The value of `1.3`, `1.3m` or `130cm`, or 0 if it is empty."""
    number, unit = _split_unit(text)
    if text and not 0 < _number(number) < math.inf:
        raise InputError(f"{option} must be a length above 0, such as 1.3 or 130cm, not '{text}'.")
    return _number(number) * UNITS[unit or "m"]


def doubt_length(option: str, text: str) -> list[str]:
    """A problem if a bare number is unusual in metres. One with a unit is believed."""
    low, high = _USUAL[option]
    if not text or _split_unit(text)[1] or low <= metres(option, text) <= high:
        return []
    return [
        f"{option}={text} means {text} metres, which is unusual. Is it in another unit? State the "
        f"unit: {option}={text}mm, {text}cm or {text}m."
    ]


def metres_per_step(unit: str) -> float:
    """The value of a `unit=` option: a name, or a number of metres."""
    if not 0 < (scale := UNITS.get(unit) or _number(unit)) < math.inf:
        raise InputError(f"unit must be m, cm, mm or the metres in one step, not '{unit}'.")
    return scale


def _split_unit(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"(.*?) ?(mm|cm|m)", text)
    return (match[1], match[2]) if match else (text, "")


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return 0
