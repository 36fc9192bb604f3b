"""Where compiled code and decoded video are kept between runs."""

import atexit
import functools
import os
import shutil
import tempfile
import warnings
from pathlib import Path

from jaxdepth.system.errors import explain


def cache_folder(name: str) -> Path:
    """A private folder in the user's own cache: what is stored there gets executed."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return writable(Path(home, "jaxdepth", name), mode=0o700)


def writable(folder: Path, mode: int = 0o777) -> Path:
    """The cache folder, or with a warning, a private one that lasts as long as this process."""
    try:
        folder.mkdir(mode, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return _stand_in(folder, explain(error))
    return folder


@functools.cache
def _stand_in(folder: Path, cause: str) -> Path:
    warnings.warn(
        f"Cannot write the cache {folder}: {cause} Each run will do this work again, unless you "
        "set XDG_CACHE_HOME to a folder of yours.",
        stacklevel=1,
    )
    temporary = tempfile.mkdtemp(prefix="jaxdepth-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    return Path(temporary)
