"""Finding files, and accounting for those that are not used."""

import collections
import fnmatch
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.locations import in_bucket


def visible(root: Path, pattern: str, suffixes: Collection[str] = ()) -> list[Path]:
    """What matches the glob, in order, less hidden files such as macOS leaves beside each one."""
    found: Iterator[Path] = root.glob(pattern)
    if pattern.startswith("**/") and not in_bucket(root):  # `glob` does not follow links there
        found = (path for path in _walk(root) if fnmatch.fnmatchcase(path.name, pattern[3:]))
    return sorted(
        path
        for path in found
        if not any(part.startswith(".") for part in path.relative_to(root).parts)
        and (not suffixes or path.suffix.lower() in suffixes)
    )


def _walk(root: Path) -> Iterator[Path]:
    """Links come last, and each folder once: `latest -> day2` adds nothing, and a loop ends."""
    waiting, seen = collections.deque([root] if root.is_dir() else []), set()
    while waiting:
        folder = waiting.popleft()
        if (real := folder.resolve()) in seen or real in root.resolve().parents:
            continue
        seen.add(real)
        with os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                yield folder / entry.name
                if entry.is_dir() and not entry.name.startswith((".", "lost+found")):
                    (waiting.append if entry.is_symlink() else waiting.appendleft)(Path(entry.path))


def left_out(root: Path, files: Sequence[Path], reason: str) -> list[str]:
    """A sentence that counts `files` and says where they are, or none if there are none."""
    if not files:
        return []
    inner = (file.relative_to(root) for file in files)
    places = collections.Counter(f"{p.parts[0]}/" if p.parts[1:] else p.name for p in inner)
    shown = [name if name[-1] != "/" else f"{n} in {name}" for name, n in places.most_common(4)]
    more = ", ..." if len(places) > 4 else ""
    count = "1 file" if len(files) == 1 else f"{len(files)} files"
    return [f"Left out {count} of {root} ({', '.join(shown)}{more}): {reason}."]


def one_of(folder: Path, names: Sequence[str], what: str) -> Path:
    """The first of these files that the folder holds."""
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"{folder} holds no {what} file: none of {', '.join(names)}. Name the file.")
