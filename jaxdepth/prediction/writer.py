"""Depth for image and video files."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float, UInt8

from jaxdepth.data.cameras import Camera
from jaxdepth.data.images import read_image
from jaxdepth.data.marked import save_npy, save_png
from jaxdepth.data.samples import Size
from jaxdepth.data.sources.video.clips import Clip, is_video
from jaxdepth.prediction.model import BATCH, Model
from jaxdepth.prediction.movie import DepthMovie
from jaxdepth.prediction.pictures import colour_inverse_depth
from jaxdepth.prediction.point_cloud import write_cloud
from jaxdepth.system.errors import InputError

T = TypeVar("T")
Rgb = UInt8[np.ndarray, "_ _ 3"]
PNG16 = "16bit"


@dataclasses.dataclass
class Writer:
    """Writes `STEM.npy`, a preview, and whichever of the optional outputs it is given."""

    model: Model
    out: Path
    painter: Callable[[Rgb], dict[str, np.ndarray]] | None = None  # further pictures, by name
    camera: Callable[[Path, Size], Camera] | None = None  # for point clouds
    png_step: float | None = None  # the depth in one step of a 16-bit PNG
    every: int = 1  # which of a video's frames get files; 0 for none
    track: Callable[[Iterable[Any], int | None], Iterable[Any]] = lambda items, total: items
    clipped: int = 0  # counts the PNGs that had depth beyond their range

    def write(self, stems: dict[Path, str]) -> list[str]:
        """A bad file is passed over. Returns a message for each."""
        failures: list[str] = []
        photos = [file for file in stems if not is_video(file)]

        def readable() -> Iterator[tuple[Path, Rgb]]:
            for file in self.track(photos, len(photos)):
                try:
                    image = read_image(file)
                    self._check_shape(file, image.shape[:2])
                    if self.camera:  # a camera that does not fit leaves no outputs
                        self.camera(file, (image.shape[0], image.shape[1]))
                except InputError as error:
                    failures.append(str(error))
                else:
                    yield file, image

        for file, image, inverse_depth in self._predict(readable(), min(BATCH, len(photos))):
            depth = self._save(self.out, stems[file], file, image, inverse_depth)
            save_png(self.out / f"{stems[file]}.png", colour_inverse_depth(1 / depth))
        for file in filter(is_video, stems):
            try:
                self._write_video(file, stems[file])
            except InputError as error:
                failures.append(str(error))
        return failures

    def _check_shape(self, file: Path, shape: tuple[int, ...]) -> None:
        try:
            self.model.input_size(shape)
        except InputError as error:
            raise InputError(f"{file}: {error}") from error

    def _predict(
        self, named: Iterator[tuple[T, Rgb]], batch: int
    ) -> Iterator[tuple[T, Rgb, Float[np.ndarray, "h w"]]]:
        waiting: collections.deque[tuple[T, Rgb]] = collections.deque()

        def images() -> Iterator[Rgb]:
            for pair in named:
                waiting.append(pair)
                yield pair[1]

        for inverse_depth in self.model.inverse_depths(images(), batch):
            yield *waiting.popleft(), inverse_depth

    def _write_video(self, file: Path, stem: str) -> None:
        """A damaged video gets outputs for the frames before the damage, and then raises."""
        clip, damage = Clip(file.name, file), []
        size, count = clip.measure()
        self._check_shape(file, size)
        if self.camera:
            self.camera(file, size)

        def frames() -> Iterator[tuple[tuple[int, float], Rgb]]:
            try:
                for frame in self.track(clip.frames(), count):
                    yield (frame.number, frame.time), frame.image()
            except InputError as error:
                damage.append(error)

        with DepthMovie(self.out / f"{stem}.mp4") as movie:
            for (number, time), image, inverse_depth in self._predict(frames(), BATCH):
                movie.add(time, inverse_depth)
                if self.every and number % self.every == 0:
                    self._save(self.out / stem, f"{number:06d}", file, image, inverse_depth)
            movie.write(size)
        if damage:
            raise damage[0]

    def _save(
        self, folder: Path, stem: str, source: Path, image: Rgb, inverse_depth: np.ndarray
    ) -> Float[np.ndarray, "H W"]:
        size = (image.shape[0], image.shape[1])
        save_npy(folder / f"{stem}.npy", depth := self.model.depth_at(inverse_depth, size))
        if self.png_step:
            steps = np.maximum(np.round(depth / self.png_step), 1)
            self.clipped += bool(steps.max() >= 65535)
            save_png(folder / f"{stem}_{PNG16}.png", (steps * (steps < 65535)).astype(np.uint16))
        if self.camera:
            write_cloud(folder / f"{stem}.ply", image, depth, self.camera(source, size).at(size))
        for name, picture in (self.painter(image) if self.painter else {}).items():
            save_png(folder / f"{stem}_{name}.png", picture)
        return depth
