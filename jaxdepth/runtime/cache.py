"""The one disk cache, for compiled code, decoded video and the outputs of frozen networks."""

import atexit
import functools
import hashlib
import secrets
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import filelock
import platformdirs

from jaxdepth.runtime.errors import explain
from jaxdepth.runtime.logs import get_logger

log = get_logger(__name__)


def cached(section: str, key: object, build: Callable[[Path], None]) -> Path:
    """Return the folder of a cache entry, and fill it first if it does not exist.

    An entry is whole or absent, and only one process or thread builds it.

    Args:
        section: a folder of the cache, such as "video".
        key: everything that the content depends on, in a form whose `repr` is stable.
        build: writes the content into the empty folder that it is given.
    """
    entry = cache_entry(section, key)
    if entry.is_dir():
        return entry
    with filelock.FileLock(entry.with_suffix(".lock")):
        if entry.is_dir():
            return entry
        draft = entry.with_suffix(f".draft-{secrets.token_hex(4)}")
        draft.mkdir()
        try:
            build(draft)
            draft.rename(entry)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return entry


def cache_entry(section: str, key: object) -> Path:
    """Return where `cached` keeps an entry. The folder exists only once the entry is built."""
    digest = hashlib.sha256(repr(key).encode()).hexdigest()
    return cache_folder(section) / digest[:32]


def cache_folder(section: str) -> Path:
    """Return a section of the user's cache. It is private, because code is run from it."""
    return _writable(platformdirs.user_cache_path("jaxdepth") / section)


def _writable(folder: Path) -> Path:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return _temporary_folder(folder, explain(error))
    return folder


@functools.cache
def _temporary_folder(folder: Path, cause: str) -> Path:
    """Make a folder that stands in for a cache that cannot be written, until this process ends."""
    log.warning(
        f"Cannot write the cache {folder}: {cause} Each run will do this work again, unless you "
        "set XDG_CACHE_HOME to a folder of yours."
    )
    temporary = tempfile.mkdtemp(prefix="jaxdepth-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    return Path(temporary)
