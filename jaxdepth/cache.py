"""Where compiled code is kept between runs."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """A private folder in the user's own cache: what is stored there gets executed."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxdepth" / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
