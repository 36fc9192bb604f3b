"""The error for a user's mistake, as opposed to a bug."""

import difflib
import errno
from collections.abc import Iterable


class InputError(ValueError):
    """Bad settings or data. The message names the cause and the fix; the CLI prints only that."""


class Diverged(InputError):
    """Training reached a value that is not finite."""


class Stalled(InputError):
    """A thread is stuck. Python would wait for it at exit, so the command line does not let it."""


class Unreachable(InputError):
    """A bucket has not answered, for as long as it was worth waiting."""


class Stopped(SystemExit):
    """SIGTERM came, and the run is saved. The exit status is the shell's for that signal."""

    def __init__(self) -> None:
        super().__init__(143)


_FIXES = {
    errno.EISDIR: "it is a folder, where a file is due. Name a file",
    errno.ENOTDIR: "a part of its path is a file, where a folder is due. Check the path",
    errno.EEXIST: "a file stands where a folder is due. Move it, or use another path",
    errno.ENOENT: "it does not exist. Check the path",
    errno.EACCES: "permission is denied. Check its owner and mode, or use another path",
    errno.EROFS: "its disk is read-only. Use another path",
    errno.ENOSPC: "the disk is full. Make room",
    errno.EDQUOT: "your disk quota is used up. Make room",
    errno.EFBIG: "it is larger than the disk or `ulimit -f` allows. Raise that limit",
    errno.EMFILE: "too many files are open. Raise `ulimit -n`",
}


def explain(error: BaseException) -> str:
    """The cause and the fix in words, to follow the name of the file."""
    if isinstance(error, OSError) and error.errno:
        return f"{_FIXES.get(error.errno, error.strerror)}."
    return (str(error).partition("\n")[0][:300].rstrip(".") or type(error).__name__) + "."


def describe(error: BaseException) -> str:
    """A whole message for an error of the system's. One of ours is whole already."""
    if isinstance(error, OSError) and error.filename:
        return f"Cannot use {error.filename}: {explain(error)}"
    return explain(error) if isinstance(error, OSError) and error.errno else str(error)


def cannot_write(path: object, error: BaseException) -> InputError:
    hint = "" if getattr(error, "errno", None) else " If the disk is full, make room."
    return InputError(
        f"Cannot write {path}: {explain(error)}{hint} Earlier checkpoints are intact, and the same "
        "command resumes from them."
    )


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, suggesting the nearest one."""
    names = sorted(known)
    nested = [other for other in names if other.endswith(f".{name}")]
    nearest = nested or difflib.get_close_matches(name, names, n=1, cutoff=0.5)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
    if kind in ("encoder", "decoder", "loss", "kind of data"):
        hint += " If a recipe file of yours adds it, give that file to --extend."
    return InputError(f"Unknown {kind} '{name}'. {hint}")
