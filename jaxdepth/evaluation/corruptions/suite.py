"""The corruptions by name, and how a frame is put under them."""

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

_ALL = (
    *(weather.brightness, weather.dark, weather.fog, weather.frost, weather.snow, weather.contrast),
    *(blur.defocus_blur, blur.glass_blur, blur.motion_blur, blur.zoom_blur, blur.elastic_transform),
    *(sensor.color_quant, sensor.gaussian_noise, sensor.impulse_noise, sensor.shot_noise),
    *(sensor.iso_noise, sensor.pixelate, sensor.jpeg_compression),
)
CORRUPTIONS = {function.__name__: function for function in _ALL}
SEVERITIES = (1, 2, 3, 4, 5)
_SIDE = 640


class Condition(NamedTuple):
    corruption: str
    severity: int

    @property
    def folder(self) -> str:
        return f"{self.corruption}/{self.severity}"


Frame = UInt8[np.ndarray, "_ _ 3"]
# From a frame's name and its clean image, to that frame under each condition.
Corrupter = Callable[[str, Frame], Iterable[Frame]]


def parse_conditions(corruptions: str, severities: str | None) -> list[Condition]:
    """From the flags' text: `all` or `snow,fog`, and `1,5`."""
    names = list(CORRUPTIONS) if corruptions == "all" else corruptions.replace(" ", "").split(",")
    for name in names:
        if name not in CORRUPTIONS:
            raise unknown("corruption", name, CORRUPTIONS)
    levels: Sequence[int] = SEVERITIES
    if severities not in (None, "all"):
        words = {word.strip() for word in str(severities).split(",")}
        if not words <= set(map(str, SEVERITIES)):
            raise InputError(
                f"--severities takes numbers from 1 to 5, as in 1,5, not '{severities}'."
            )
        levels = sorted(map(int, words))
    return [Condition(name, level) for name in dict.fromkeys(names) for level in levels]


def at_benchmark_size(image: Frame) -> Frame:
    """Blur and snow are sized in pixels, for a longer side of 640. KITTI becomes 192 x 640."""
    scale = _SIDE / max(image.shape[:2])
    height, width = (32 * max(round(scale * side / 32), 1) for side in image.shape[:2])
    return resize_image(image, (height, width))


def corrupt(image: Frame, name: str, condition: Condition) -> Frame:
    """The image under one condition. The randomness depends on `name` and the condition alone."""
    seed = hashlib.sha256(os.fsencode(f"{name}\n{condition.folder}")).digest()
    rng = np.random.default_rng(int.from_bytes(seed[:16]))
    x = CORRUPTIONS[condition.corruption](image / np.float32(255), condition.severity - 1, rng)
    # The benchmark truncates. The margin keeps rounding errors from lowering an exact value.
    return (255 * np.clip(x, 0, 1) + 1e-3).astype(np.uint8)


def generated(conditions: Sequence[Condition]) -> Corrupter:
    """Makes the corrupted frames from the clean ones."""
    if any(condition.corruption == "frost" for condition in conditions):
        weather.frost_folder()

    def corrupter(name: str, image: Frame) -> list[Frame]:
        if not conditions:
            return []
        sized = at_benchmark_size(image)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
            return list(pool.map(lambda condition: corrupt(sized, name, condition), conditions))

    return corrupter
