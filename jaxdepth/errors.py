"""The error for a user's mistake, as opposed to a bug."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad settings or data. The message names the cause and the fix; the CLI prints only that."""


class Diverged(InputError):
    """Training reached a value that is not finite."""


class Stalled(InputError):
    """A thread is stuck. Python would wait for it at exit, so the command line does not let it."""


class Stopped(SystemExit):
    """SIGTERM came, and the run is saved. The exit status is the shell's for that signal."""

    def __init__(self) -> None:
        super().__init__(143)


def cannot_write(path: object, error: BaseException) -> InputError:
    cause = str(error).partition("\n")[0][:300]
    return InputError(
        f"Cannot write {path}: {cause}. If the disk is full, make room. Earlier checkpoints are "
        "intact, and the same command resumes from them."
    )


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, suggesting the nearest one."""
    names = sorted(known)
    nested = [other for other in names if other.endswith(f".{name}")]
    nearest = nested or difflib.get_close_matches(name, names, n=1, cutoff=0.5)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
    if kind in ("encoder", "loss", "kind of data"):
        hint += " If a recipe file of yours adds it, give that file to --extend."
    return InputError(f"Unknown {kind} '{name}'. {hint}")
