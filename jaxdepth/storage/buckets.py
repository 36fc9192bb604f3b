"""A folder in a bucket, worked on through a copy on the local disk.

A bucket cannot append, rename or lock. So a checkpoint there is whole once its record is, which is
written last and deleted first, and the newest writer owns the folder. Orbax writes to the copy:
writing to the bucket itself, it would lose the save in an outage, and outside GCS it commits by a
rename.
"""

import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from jaxdepth.runtime.errors import InputError, Unreachable

_RECORD, _OWNER = "record/metadata", "owner"


def remote_files(folder: Path) -> list[str]:
    """The names of the files under a bucket's folder, less those of unfinished checkpoints."""
    names = _listing(folder)
    return [
        name for name in names if f"{_checkpoint(name)}{_RECORD}" in names or not _checkpoint(name)
    ]


def download(remote: Path, names: list[str], local: Path) -> None:
    def copy(name: str) -> None:
        if ".." in PurePosixPath(name).parts or name.startswith("/"):
            raise InputError(f"{remote} holds '{name}', which no work folder does.")
        (local / name).parent.mkdir(parents=True, exist_ok=True)
        (local / name).write_bytes((remote / name).read_bytes())

    _for_each(copy, names)


def _for_each(action: Callable[[str], None], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(8) as pool:
        try:
            list(pool.map(action, names))
        finally:
            pool.shutdown(cancel_futures=True)


def _listing(folder: Path) -> set[str]:
    return set(folder.files())  # type: ignore[attr-defined]


def _checkpoint(name: str) -> str:
    """The checkpoint's folder, with its slash, if the file is in one."""
    before, found, after = name.partition("checkpoints/")
    return f"{before}{found}{after.partition('/')[0]}/" if found else ""


class _Snapshot(NamedTuple):
    folder: Path  # of hard links, which outlive the checkpoints that Orbax deletes
    versions: dict[str, tuple[int, int]]


class Mirror:
    """Fills `local` from `remote`. Its uploads then make `remote` equal `local` again."""

    def __init__(self, remote: Path, local: Path) -> None:
        self._remote, self._local, self._token = remote, local, ""
        names = remote_files(remote)
        if names and not {"config.json", "search.json", _OWNER} & set(names):
            raise InputError(f"{remote} is neither empty nor a work folder. Use another one.")
        download(remote, [name for name in names if name != _OWNER], local)
        self._unfinished, self._sent = _listing(remote) - set(names), self._versions()
        self._uploader, self._uploads = ThreadPoolExecutor(1), list[Future[None]]()
        self._newest: _Snapshot | None = None
        self.behind = False  # whether `local` holds work that the bucket lacks

    def start_upload(self) -> None:
        """Of the folder as it is now, in the background. Call it while no save is under way."""
        folder = Path(tempfile.mkdtemp(dir=self._local.parent))
        for name in (versions := self._versions()):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).hardlink_to(self._local / name)
        self._newest, self.behind = _Snapshot(folder, versions), True
        self._uploads.append(self._uploader.submit(self._upload, self._newest))

    def check(self) -> None:
        """Raises if an upload was refused. After an outage, it starts the upload again."""
        while self._uploads and self._uploads[0].done():
            try:
                self._uploads.pop(0).result()
            except Unreachable as error:
                print(f"Warning: {error} Training goes on, and so does trying.", file=sys.stderr)
                if not self._uploads and self._newest:
                    self._uploads.append(self._uploader.submit(self._upload, self._newest))

    def publish(self) -> None:
        """Uploads, and waits for that."""
        self.start_upload()
        last, self._uploads = self._uploads[-1], []
        try:
            last.result()
        except Unreachable as error:
            raise Unreachable(
                f"{error} The work folder is kept in {self._local}. Copy it to the bucket, or "
                "repeat the command to resume from the bucket's newest checkpoint."
            ) from error

    def _upload(self, snapshot: _Snapshot) -> None:
        try:
            if snapshot is self._newest:  # one that a newer has overtaken is skipped
                self._claim()
                self._send(snapshot)
                self.behind = snapshot is not self._newest
        finally:
            if not (self.behind and snapshot is self._newest):
                shutil.rmtree(snapshot.folder, ignore_errors=True)

    def _claim(self) -> None:
        remote = self._remote
        if not self._token:
            (remote / _OWNER).write_text(token := secrets.token_hex(16))
            _for_each(lambda name: (remote / name).unlink(missing_ok=True), self._unfinished)
            self._token = token
        if (remote / _OWNER).read_text() != self._token:
            self.behind = False
            raise InputError(f"Another trainer has taken over {remote}, so this one stops.")

    def _send(self, snapshot: _Snapshot) -> None:
        def put(name: str) -> None:
            (self._remote / name).write_bytes((snapshot.folder / name).read_bytes())
            self._sent[name] = snapshot.versions[name]

        def delete(name: str) -> None:
            (self._remote / name).unlink(missing_ok=True)
            del self._sent[name]

        changed = {name for name, each in snapshot.versions.items() if self._sent.get(name) != each}
        gone = self._sent.keys() - snapshot.versions.keys()
        records = {name for name in changed | gone if name.endswith(_RECORD)}
        _for_each(put, changed - records)
        _for_each(put, changed & records)
        _for_each(delete, gone & records)
        _for_each(delete, gone - records)

    def _versions(self) -> dict[str, tuple[int, int]]:
        found = (path for path in self._local.rglob("*") if path.is_file())
        return {
            path.relative_to(self._local).as_posix(): (path.stat().st_size, path.stat().st_mtime_ns)
            for path in found
            if path.suffix != ".lock"
        }
