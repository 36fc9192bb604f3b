"""Depth for image files."""

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from jaxdepth.data.images import SUFFIXES, read_image
from jaxdepth.errors import InputError
from jaxdepth.evaluation.predictor import BATCH, Predictor
from jaxdepth.report.pictures import colour_inverse_depth

# From an image to further pictures of it, by name.
Painter = Callable[[UInt8[np.ndarray, "h w 3"]], dict[str, UInt8[np.ndarray, "h w ..."]]]


def plan_outputs(inputs: Sequence[Path], out: Path, extras: Sequence[str] = ()) -> dict[Path, str]:
    """The stem of the outputs for each image among `inputs`, which are files or folders.

    `extras` name the pictures that will be written as `STEM_NAME.png`.
    """

    def written(stem: str) -> list[str]:
        return [stem, *(f"{stem}_{name}" for name in extras)]

    files: dict[Path, Path] = {}
    for path in inputs:
        if not path.exists():
            raise InputError(f"The input {path} does not exist.")
        found = sorted(filter(_is_image, path.iterdir())) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no images ({', '.join(sorted(SUFFIXES))}).")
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
        for name in written(stem):
            if (out / f"{name}.png").resolve() in files:
                raise InputError(
                    f"A preview would overwrite the input {name}.png. Use another --out."
                )
        taken.update(written(stem.casefold()))
        stems[file] = stem
    return stems


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and path.is_file()


def write_predictions(
    predictor: Predictor, stems: dict[Path, str], out: Path, painter: Painter | None = None
) -> list[str]:
    """Writes `STEM.npy` and `STEM.png`. A bad file is passed over; returns a message for each."""
    failures: list[str] = []
    waiting: collections.deque[tuple[str, int, int]] = collections.deque()

    def images() -> Iterator[UInt8[np.ndarray, "_ _ 3"]]:
        for file, stem in stems.items():
            try:
                image = read_image(file)
            except InputError as error:
                failures.append(str(error))
                continue
            waiting.append((stem, image.shape[0], image.shape[1]))
            for name, picture in (painter(image) if painter else {}).items():
                Image.fromarray(picture).save(out / f"{stem}_{name}.png", compress_level=1)
            yield image

    out.mkdir(parents=True, exist_ok=True)
    for inverse_depth in predictor.inverse_depths(images(), min(BATCH, len(stems))):
        stem, height, width = waiting.popleft()
        depth = predictor.depth_at(inverse_depth, (height, width))
        np.save(out / f"{stem}.npy", depth)
        Image.fromarray(colour_inverse_depth(1 / depth)).save(out / f"{stem}.png", compress_level=1)
    return failures
