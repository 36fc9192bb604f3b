"""Depth for image and video files. Decoding, the network and writing all overlap."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from jaxdepth.formats.cameras import Camera
from jaxdepth.formats.clips import Clip, is_video
from jaxdepth.formats.images import read_image, resize_image, resize_map
from jaxdepth.formats.lens import lens_of, pinhole_of
from jaxdepth.formats.marked import save_npy, save_png
from jaxdepth.formats.sizes import Size
from jaxdepth.inference.familiarity import is_strange
from jaxdepth.inference.model import BATCH, Model, Output
from jaxdepth.inference.movie import DepthMovie
from jaxdepth.inference.pictures import colour_inverse_depth
from jaxdepth.inference.point_cloud import reliable, write_cloud
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.overlap import overlapped

Rgb = UInt8[np.ndarray, "_ _ 3"]
PNG16, CONFIDENCE = "16bit", ".confidence.npy"


class _Input(NamedTuple):
    file: Path
    size: Size
    camera: Camera | None
    image: Rgb | None  # undistorted; kept only if an output needs it, since photos are large
    resized: Rgb
    frame: tuple[int, float] = (0, 0.0)  # of a video: its number and its time

    def on_own_pixels(self, values: Float[np.ndarray, "h w"]) -> Float[np.ndarray, "h w"]:
        return lens.distort(values) if self.camera and (lens := lens_of(self.camera)) else values


@dataclasses.dataclass
class Writer:
    """Writes `STEM.npy`, a preview, and whichever of the optional outputs it is given."""

    model: Model
    out: Path
    painter: Callable[[Rgb], dict[str, np.ndarray]] | None = None  # further pictures, by name
    camera: Callable[[Path, Size], Camera] | None = None  # for lenses and point clouds
    clouds: bool = False
    every_pixel: bool = False  # in a cloud
    confidence: bool = False
    png_step: float | None = None  # the depth in one step of a 16-bit PNG
    every: int = 1  # which of a video's frames get files; 0 for none
    track: Callable[[Iterable[Any], int | None], Iterable[Any]] = lambda items, total: items
    clipped: list[str] = dataclasses.field(default_factory=list)  # PNGs with depth past their range
    strange: list[Path] = dataclasses.field(default_factory=list)  # once for each such frame

    def write(self, stems: dict[Path, str]) -> list[str]:
        """A bad file is passed over. Returns a message for each."""
        failures: dict[Path, str] = {}
        photos = [file for file in stems if not is_video(file)]

        def read(file: Path) -> _Input | None:
            try:
                image = read_image(file)
                return self._input(file, image, self._camera(file, image.shape[:2]))
            except InputError as error:
                failures[file] = str(error)
                return None

        def save(pair: tuple[_Input, Output]) -> None:
            depth = self._save(self.out, stem := stems[pair[0].file], *pair)
            nearness = np.divide(1, depth, out=np.zeros_like(depth), where=depth > 0)
            save_png(self.out / f"{stem}.png", colour_inverse_depth(nearness))

        inputs = filter(None, overlapped(read, photos))
        saved = overlapped(save, self._predict(inputs, min(BATCH, len(photos))))
        for _ in self.track(saved, len(photos)):
            pass
        for file in filter(is_video, stems):
            try:
                self._write_video(file, stems[file])
            except InputError as error:
                failures[file] = str(error)
        return [failures[file] for file in stems if file in failures]

    def _camera(self, file: Path, size: Any) -> Camera | None:
        """An input that the model or the camera does not fit leaves no outputs."""
        try:
            self.model.input_size(size)
        except InputError as error:
            raise InputError(f"{file}: {error}") from error
        return self.camera(file, size) if self.camera else None

    def _input(self, file: Path, image: Rgb, camera: Camera | None) -> _Input:
        if camera and (lens := lens_of(camera)):
            image = lens.undistort(image)
        kept = image if self.painter or self.clouds else None
        return _Input(file, image.shape[:2], camera, kept, self.model.resized(image))

    def _predict(self, inputs: Iterator[_Input], batch: int) -> Iterator[tuple[_Input, Output]]:
        waiting = collections.deque[_Input]()

        def images() -> Iterator[Rgb]:
            for each in inputs:
                waiting.append(each)
                yield each.resized

        sure = self.confidence or (self.clouds and not self.every_pixel)
        for output in self.model.outputs(images(), batch, sure):
            given = waiting.popleft()
            if self.model.metric and is_strange(output.descriptor, self.model.record):
                self.strange.append(given.file)
            yield given, output

    def _write_video(self, file: Path, stem: str) -> None:
        """A damaged video gets outputs for the frames before the damage, and then raises."""
        clip, damage = Clip(file.name, file), []
        size, count = clip.measure()
        camera = self._camera(file, size)

        def frames() -> Iterator[tuple[tuple[int, float], Rgb]]:
            try:
                for frame in self.track(clip.frames(), count):
                    yield (frame.number, frame.time), frame.image()
            except InputError as error:
                damage.append(error)

        def save(pair: tuple[_Input, Output]) -> tuple[float, np.ndarray]:
            (given, output), (number, time) = pair, pair[0].frame
            if self.every and number % self.every == 0:
                self._save(self.out / stem, f"{number:06d}", given, output)
            return time, given.on_own_pixels(output.inverse_depth)

        inputs = overlapped(
            lambda x: self._input(file, x[1], camera)._replace(frame=x[0]), frames()
        )
        with DepthMovie(self.out / f"{stem}.mp4") as movie:
            for time, inverse_depth in overlapped(save, self._predict(inputs, BATCH)):
                movie.add(time, inverse_depth)
            movie.write(size)
        if damage:
            raise damage[0]

    def _save(
        self, folder: Path, stem: str, given: _Input, output: Output
    ) -> Float[np.ndarray, "H W"]:
        depth = given.on_own_pixels(self.model.depth_at(output.inverse_depth, given.size))
        save_npy(folder / f"{stem}.npy", depth)
        if self.confidence and output.confidence is not None:
            sureness = given.on_own_pixels(resize_map(output.confidence, given.size))
            save_npy(folder / f"{stem}{CONFIDENCE}", sureness)
        if self.png_step:
            steps = np.maximum(np.round(depth / self.png_step), depth > 0)
            if steps.max() >= 65535:
                self.clipped.append(stem)
            save_png(folder / f"{stem}_{PNG16}.png", (steps * (steps < 65535)).astype(np.uint16))
        if self.clouds:
            self._save_cloud(folder / f"{stem}.ply", given, output)
        if self.painter and given.image is not None:
            for name, picture in self.painter(given.image).items():
                save_png(folder / f"{stem}_{name}.png", picture)
        return depth

    def _save_cloud(self, file: Path, given: _Input, output: Output) -> None:
        """By default, with no more points than the network has pixels."""
        assert given.camera and given.image is not None
        share = min((given.resized[..., 0].size / (given.size[0] * given.size[1])) ** 0.5, 1)
        height, width = (max(round(share * side), 1) for side in given.size)
        size = given.size if self.every_pixel else (height, width)
        depth, camera = self.model.depth_at(output.inverse_depth, size), pinhole_of(given.camera)
        if lens := lens_of(given.camera):
            depth = depth * lens.undistort_label(np.ones(size, bool))
        if not self.every_pixel and output.confidence is not None:
            depth = depth * reliable(depth, resize_map(output.confidence, size), camera.at(size))
        write_cloud(file, resize_image(given.image, size), depth, camera.at(size))
