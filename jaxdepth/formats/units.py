"""Parse the numbers and lengths in the options of a data spec."""

import math
import re

from jaxdepth.runtime.errors import InputError

UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_USUAL_METRES = {"camera_height": (0.02, 10.0), "baseline": (0.002, 2.0)}


def positive(option: str, text: str) -> float:
    """Return the value of an option that must be above 0, or 0 if it is empty."""
    value = _number_or_zero(text)
    if text and not 0 < value < math.inf:
        raise InputError(f"{option} must be a number above 0, with no unit, not '{text}'.")
    return value


def metres(option: str, text: str) -> float:
    """Return a length such as `1.3`, `1.3m` or `130cm` in metres, or 0 if it is empty."""
    number, unit = _split_unit(text)
    value = _number_or_zero(number)
    if text and not 0 < value < math.inf:
        raise InputError(f"{option} must be a length above 0, such as 1.3 or 130cm, not '{text}'.")
    return value * UNITS[unit or "m"]


def doubt_length(option: str, text: str) -> list[str]:
    """Return a warning if a length has no unit and is unusual in metres, or else an empty list."""
    shortest, longest = _USUAL_METRES[option]
    _, unit = _split_unit(text)
    if not text or unit or shortest <= metres(option, text) <= longest:
        return []
    return [
        f"{option}={text} means {text} metres, which is unusual. Is it in another unit? State the "
        f"unit: {option}={text}mm, {text}cm or {text}m."
    ]


def metres_per_step(unit: str) -> float:
    """Return the metres in one step of a stored depth. `unit` is a unit's name, or that number."""
    scale = UNITS.get(unit) or _number_or_zero(unit)
    if not 0 < scale < math.inf:
        raise InputError(f"unit must be m, cm, mm or the metres in one step, not '{unit}'.")
    return scale


def _split_unit(text: str) -> tuple[str, str]:
    """Split `130cm` into its number and its unit, which may be empty."""
    match = re.fullmatch(r"(.*?) ?(mm|cm|m)", text)
    return (match[1], match[2]) if match else (text, "")


def _number_or_zero(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return 0
