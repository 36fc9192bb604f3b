"""Open a work folder, on a disk or in a bucket, and keep other trainers out of it."""

import contextlib
import errno
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import filelock

from jaxdepth.runtime import cluster
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.locations import in_bucket, location
from jaxdepth.runtime.logs import get_logger
from jaxdepth.storage.buckets import Mirror
from jaxdepth.storage.checkpoints import check_path

log = get_logger(__name__)

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # some network file systems say so


class Folder(NamedTuple):
    """An open work folder. Only the leading process may read or write it."""

    name: str  # as the user knows it
    path: Path  # on the local disk
    mirror: Mirror | None  # copies it to its bucket

    def inside(self, part: str) -> "Folder":
        """Return a subfolder, which is uploaded with this one."""
        return Folder(f"{self.name}/{part}", self.path / part, self.mirror)


@contextlib.contextmanager
def open_folder(workdir: str | Path) -> Iterator[Folder]:
    """Yield a work folder. One in a bucket is downloaded to a temporary folder.

    That copy is deleted at the end, unless it holds work that could not be uploaded.
    """
    if not in_bucket(workdir):
        path = location(workdir)
        check_path(path)
        yield Folder(str(path), path, None)
        return
    scratch = Path(tempfile.mkdtemp(prefix="jaxdepth-"))
    local = scratch / "work"
    mirror = None
    try:
        local.mkdir()
        mirror = cluster.together(
            lambda: Mirror(location(workdir), local) if cluster.leads() else None
        )
        yield Folder(str(workdir).rstrip("/"), local, mirror)
    finally:
        if not (mirror and mirror.behind):
            shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, or raise if another trainer does.

    The system frees the lock when its holder dies. A run that never began leaves no files behind.
    """
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "train.lock"
    # A soft lock would outlive a killed trainer, and keep its restart on another machine out.
    lock = filelock.FileLock(file, blocking=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"Another trainer is running in {folder}. Stop it, or use another --workdir."
        ) from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        log.warning(f"{folder} has no file locks to keep out a second trainer.")
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            if not (folder / "config.json").exists():
                file.unlink(missing_ok=True)
                if is_new:
                    folder.rmdir()
        lock.release()
