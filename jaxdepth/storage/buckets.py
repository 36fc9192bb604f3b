"""A folder in a bucket, worked on through a copy on the local disk.

A bucket cannot append, rename or lock. So a checkpoint there is whole once its record is, which is
written last and deleted first, and the newest writer owns the folder.
"""

import contextlib
import secrets
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from jaxdepth.system.errors import InputError, explain

_RECORD, _OWNER = "record/metadata", "owner"


def remote_files(folder: Path) -> list[str]:
    """The names of the files under a bucket's folder, less those of unfinished checkpoints."""
    names = _listing(folder)
    return [
        name for name in names if f"{_checkpoint(name)}{_RECORD}" in names or not _checkpoint(name)
    ]


def download(remote: Path, names: list[str], local: Path) -> None:
    for name in names:
        if ".." in PurePosixPath(name).parts or name.startswith("/"):
            raise InputError(f"{remote} holds '{name}', which no work folder does.")
        (local / name).parent.mkdir(parents=True, exist_ok=True)
        (local / name).write_bytes((remote / name).read_bytes())


def _listing(folder: Path) -> set[str]:
    prefix = folder.path.rstrip("/") + "/"  # type: ignore[attr-defined]
    found = folder.fs.find(prefix)  # type: ignore[attr-defined]
    return {name.removeprefix(prefix) for name in found if not name.endswith("/")}


def _checkpoint(name: str) -> str:
    """The checkpoint's folder, with its slash, if the file is in one."""
    before, found, after = name.partition("checkpoints/")
    return f"{before}{found}{after.partition('/')[0]}/" if found else ""


@contextlib.contextmanager
def bucket_errors(remote: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each bucket's library has its own kinds
        raise InputError(f"Cannot reach {remote}: {explain(error)}") from error


class Mirror:
    """Fills `local` from `remote`. `publish` then makes `remote` equal `local` again."""

    def __init__(self, remote: Path, local: Path) -> None:
        self._remote, self._local, self._token = remote, local, ""
        with bucket_errors(remote):
            names = remote_files(remote)
            if names and not {"config.json", "search.json", _OWNER} & set(names):
                raise InputError(f"{remote} is neither empty nor a work folder. Use another one.")
            download(remote, [name for name in names if name != _OWNER], local)
            self._unfinished = _listing(remote) - set(names)
        self._sent = self._files()

    def publish(self) -> None:
        remote, files = self._remote, self._files()
        with bucket_errors(remote):
            if not self._token:
                self._token = secrets.token_hex(16)
                (remote / _OWNER).write_text(self._token)
                while self._unfinished:
                    (remote / self._unfinished.pop()).unlink(missing_ok=True)
            if (remote / _OWNER).read_text() != self._token:
                raise InputError(f"Another trainer has taken over {remote}, so this one stops.")
            gone = sorted(self._sent.keys() - files.keys(), key=lambda n: not n.endswith(_RECORD))
            changed = [name for name, version in files.items() if self._sent.get(name) != version]
            for name in sorted(changed, key=lambda name: name.endswith(_RECORD)):
                (remote / name).write_bytes((self._local / name).read_bytes())
            for name in gone:
                (remote / name).unlink(missing_ok=True)
        self._sent = files

    def _files(self) -> dict[str, tuple[int, int]]:
        found = (path for path in self._local.rglob("*") if path.is_file())
        return {
            path.relative_to(self._local).as_posix(): (path.stat().st_size, path.stat().st_mtime_ns)
            for path in found
            if path.suffix != ".lock"
        }
