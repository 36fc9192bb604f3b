"""The error for a user's mistake, as opposed to a bug."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad settings or data. The message names the cause and the fix; the CLI prints only that."""


class Diverged(InputError):
    """Training reached a value that is not finite."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, suggesting the nearest one."""
    names = sorted(known)
    nested = [other for other in names if other.endswith(f".{name}")]
    nearest = nested or difflib.get_close_matches(name, names, n=1, cutoff=0.5)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
    return InputError(f"Unknown {kind} '{name}'. {hint}")
