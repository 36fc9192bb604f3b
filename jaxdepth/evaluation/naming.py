"""The inputs of `predict`, and names for their outputs that replace nothing."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from jaxdepth.data.images import SUFFIXES
from jaxdepth.data.rgbd.listing import visible
from jaxdepth.data.video import clips
from jaxdepth.errors import InputError


def plan_outputs(inputs: Sequence[Path], out: Path, extras: Sequence[str] = ()) -> dict[Path, str]:
    """The stem of the outputs for each image and video among `inputs`, which are files or folders.

    `extras` name the pictures that will be written as `STEM_NAME.png`.
    """

    def written(stem: str) -> list[str]:
        return [stem, *(f"{stem}_{name}" for name in extras)]

    files: dict[Path, Path] = {}
    for path in inputs:
        if not path.exists():
            raise InputError(f"The input {path} does not exist.")
        found = [path]
        if path.is_dir():
            found = [f for f in visible(path, "*", SUFFIXES | clips.SUFFIXES) if f.is_file()]
        if not found:
            raise InputError(f"{path} holds no videos or images ({', '.join(sorted(SUFFIXES))}).")
        files.update({file.resolve(): file for file in found})
    stems: dict[Path, str] = {}
    taken: set[str] = set()
    reserved = {file.stem.casefold() for file in files.values()}
    for file in files.values():
        numbered = (f"{file.stem}_{n}" for n in itertools.count(2))
        stem = file.stem
        while not (taken if stem == file.stem else taken | reserved).isdisjoint(
            written(stem.casefold())
        ):
            stem = next(numbered)
        previews = [out / f"{name}.png" for name in written(stem)]
        if clips.is_video(file):
            previews = [out / f"{stem}.mp4", *(out / stem).glob("[0-9]*.png")]
        for preview in previews:
            # `samefile`, since on most laptops clip.mp4 and clip.MP4 are one file.
            if preview.resolve() in files or (preview.exists() and preview.samefile(file)):
                raise InputError(
                    f"A preview would overwrite the input {preview.name}. Use another --out."
                )
        taken.update(written(stem.casefold()))
        stems[file] = stem
    return stems
