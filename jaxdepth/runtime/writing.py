"""Write a file completely or not at all, and never over one that is the user's."""

import contextlib
import json
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxdepth.runtime.errors import InputError, explain
from jaxdepth.runtime.locations import in_bucket


@contextlib.contextmanager
def whole_file(file: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `file` atomically if the block succeeds."""
    try:
        # A bucket's write is atomic already, and a pipe such as /dev/stdout cannot be replaced.
        if in_bucket(file) or (file.exists() and not file.is_file()):
            yield file
            return
        target = file.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".draft-{secrets.token_hex(8)}{target.suffix[:20]}")
        try:
            yield draft
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {file}: {explain(error)}") from error


def write_json(file: Path, content: Mapping[str, Any]) -> None:
    """Write a JSON file atomically."""
    with whole_file(file) as draft:
        draft.write_text(json.dumps(content, indent=2) + "\n")


def check_output_file(file: Path) -> None:
    """Raise if a file cannot have this name. Call it before any long work."""
    if file.is_dir():
        raise InputError(f"{file} is a folder. Name a file to write.")
    check_output_folder(file.parent)


def check_output_folder(folder: Path) -> None:
    """Raise if a file stands in the way of this folder. Call it before any long work."""
    for path in (folder, *folder.parents):
        if not in_bucket(path) and path.is_file():
            raise InputError(f"Cannot write in {folder}: {path} is a file. Name another folder.")


def protect(files: Iterable[Path], is_ours: Callable[[Path], bool]) -> None:
    """Raise if writing these files would replace one that jaxdepth did not write.

    Args:
        files: the names that a command is about to write.
        is_ours: tells whether jaxdepth wrote an existing file. If it raises, the answer is no.
    """

    def is_foreign(file: Path) -> bool:
        try:
            return file.exists() and not is_ours(file)
        except Exception:  # each format's library has its own exceptions
            return True

    foreign = [file for file in files if is_foreign(file)]
    if not foreign:
        return
    others = f", nor {len(foreign) - 1} more files that are in the way" if foreign[1:] else ""
    raise InputError(
        f"{foreign[0]} would be replaced, and jaxdepth did not write it{others}. Nothing was "
        "written. Name another folder, or add --overwrite."
    )
