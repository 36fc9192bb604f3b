"""Getting hold of a work folder, on a disk or in a bucket, for one job alone."""

import contextlib
import errno
import fcntl
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxdepth.runtime import cluster
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.locations import in_bucket, location
from jaxdepth.storage.buckets import Mirror
from jaxdepth.storage.checkpoints import check_path


class Folder(NamedTuple):
    """Only the leading process may touch it."""

    name: str  # as the user knows it
    path: Path  # on the local disk
    mirror: Mirror | None  # copies it to its bucket

    def inside(self, part: str) -> "Folder":
        return Folder(f"{self.name}/{part}", self.path / part, self.mirror)


@contextlib.contextmanager
def open_folder(workdir: str | Path) -> Iterator[Folder]:
    if not in_bucket(workdir):
        check_path(location(workdir))
        yield Folder(str(location(workdir)), location(workdir), None)
        return
    scratch, mirror = Path(tempfile.mkdtemp(prefix="jaxdepth-")), None
    try:
        (local := scratch / "work").mkdir()
        mirror = cluster.together(
            lambda: Mirror(location(workdir), local) if cluster.leads() else None
        )
        yield Folder(str(workdir).rstrip("/"), local, mirror)
    finally:
        if not (mirror and mirror.behind):
            shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock when its holder dies. A run that never began leaves nothing."""
    new, file = not folder.exists(), folder / "train.lock"
    folder.mkdir(parents=True, exist_ok=True)
    with file.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another trainer is running in {folder}. Stop it, or use another --workdir."
            ) from None
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            warnings.warn(f"{folder} has no file locks to keep out a second trainer.", stacklevel=1)
        try:
            yield
        finally:
            if not (folder / "config.json").exists():
                file.unlink()
                if new:
                    with contextlib.suppress(OSError):
                        folder.rmdir()
