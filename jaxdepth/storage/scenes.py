"""What `reconstruct` says of its result, for `report`: in its folder, and in the model's."""

import hashlib
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from jaxdepth.runtime.writing import whole_file
from jaxdepth.storage.formats import read_record

SUMMARY, PICTURE = "reconstruction.json", "top.png"


class Scene(NamedTuple):
    summary: dict[str, Any]
    picture: Path


def read_scene(folder: Path) -> Scene:
    return Scene(read_record(folder / SUMMARY), folder / PICTURE)


def keep_scene(folder: Path, workdir: Path, data: str) -> None:
    """A repeat on the same data replaces it."""
    kept = workdir / "scenes" / hashlib.sha256(ascii(data).encode()).hexdigest()[:12]
    for name in (PICTURE, SUMMARY):
        with whole_file(kept / name) as draft:
            shutil.copyfile(folder / name, draft)


def kept_scenes(workdir: Path) -> list[Scene]:
    return [read_scene(file.parent) for file in sorted(workdir.glob(f"scenes/*/{SUMMARY}"))]
