"""The corruptions by name, and how to apply them to a frame."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from jaxdepth.evaluation.corruptions import blur, sensor, weather
from jaxdepth.formats.images import resize_image
from jaxdepth.runtime.errors import InputError, unknown

CORRUPTIONS = {
    "brightness": weather.brightness,
    "dark": weather.dark,
    "fog": weather.fog,
    "frost": weather.frost,
    "snow": weather.snow,
    "contrast": weather.contrast,
    "defocus_blur": blur.defocus_blur,
    "glass_blur": blur.glass_blur,
    "motion_blur": blur.motion_blur,
    "zoom_blur": blur.zoom_blur,
    "elastic_transform": blur.elastic_transform,
    "color_quant": sensor.color_quant,
    "gaussian_noise": sensor.gaussian_noise,
    "impulse_noise": sensor.impulse_noise,
    "shot_noise": sensor.shot_noise,
    "iso_noise": sensor.iso_noise,
    "pixelate": sensor.pixelate,
    "jpeg_compression": sensor.jpeg_compression,
}
SEVERITIES = (1, 2, 3, 4, 5)
_LONGER_SIDE = 640  # of the benchmark's images, in pixels

Pixels = UInt8[np.ndarray, "_ _ 3"]
# It takes a frame's name and its clean image, and gives the image under each condition.
Corrupter = Callable[[str, Pixels], Iterable[Pixels]]


class Condition(NamedTuple):
    """A corruption at one severity."""

    corruption: str
    severity: int

    @property
    def folder(self) -> str:
        """The relative path of this condition's files, as in the benchmark's download."""
        return f"{self.corruption}/{self.severity}"


def parse_conditions(corruptions: str, severities: str | None) -> list[Condition]:
    """Return the conditions that two flags name, such as `all` or `snow,fog`, and `1,5`."""
    names = list(CORRUPTIONS) if corruptions == "all" else corruptions.replace(" ", "").split(",")
    for name in names:
        if name not in CORRUPTIONS:
            raise unknown("corruption", name, CORRUPTIONS)
    chosen = _parse_severities(severities)
    return [Condition(name, severity) for name in dict.fromkeys(names) for severity in chosen]


def at_benchmark_size(image: Pixels) -> Pixels:
    """Resize an image to a longer side of 640 and multiples of 32. KITTI becomes 192 x 640.

    Blur and snow are sized in pixels, so their strength depends on this.
    """
    scale = _LONGER_SIDE / max(image.shape[:2])
    height, width = (32 * max(round(scale * side / 32), 1) for side in image.shape[:2])
    return resize_image(image, (height, width))


def corrupt(image: Pixels, name: str, condition: Condition) -> Pixels:
    """Return the image under one condition. The frame's name and the condition seed it."""
    seed = hashlib.sha256(os.fsencode(f"{name}\n{condition.folder}")).digest()
    rng = np.random.default_rng(int.from_bytes(seed[:16]))
    corruption = CORRUPTIONS[condition.corruption]
    corrupted = corruption(image / np.float32(255), condition.severity - 1, rng)
    # The benchmark truncates. The margin keeps rounding errors from lowering an exact value.
    return (255 * np.clip(corrupted, 0, 1) + 1e-3).astype(np.uint8)


def make_corrupter(conditions: Sequence[Condition]) -> Corrupter:
    """Return a function that computes a frame's corrupted images from its clean one."""
    if any(condition.corruption == "frost" for condition in conditions):
        weather.frost_folder()  # raises now, before any work, if the photographs are missing

    def corrupter(name: str, image: Pixels) -> list[Pixels]:
        if not conditions:
            return []
        resized = at_benchmark_size(image)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
            return list(pool.map(lambda condition: corrupt(resized, name, condition), conditions))

    return corrupter


def _parse_severities(severities: str | None) -> Sequence[int]:
    if severities in (None, "all"):
        return SEVERITIES
    words = {word.strip() for word in str(severities).split(",")}
    if not words <= set(map(str, SEVERITIES)):
        raise InputError(f"--severities takes numbers from 1 to 5, as in 1,5, not '{severities}'.")
    return sorted(map(int, words))
