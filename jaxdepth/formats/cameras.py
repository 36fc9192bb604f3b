"""What a run knows about the cameras of its data, and where its metres come from."""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdepth.formats.images import resize_camera
from jaxdepth.formats.sizes import Size
from jaxdepth.formats.units import positive
from jaxdepth.runtime.errors import InputError

ASSUMED_FOV = 75.0  # degrees, between a phone's and a dash camera's


class Camera(NamedTuple):
    """A matrix in the pixels of upright frames of `size`, and OpenCV's model of the lens."""

    matrix: Float[np.ndarray, "3 3"]
    size: Size
    source: str  # given, learned or assumed
    distortion: tuple[float, ...] = ()  # k1 k2 p1 p2 k3 k4 k5 k6, or a fisheye's k1 to k4
    fisheye: bool = False

    @property
    def distorts(self) -> bool:
        return self.fisheye or any(self.distortion)

    @classmethod
    def of_view(cls, fov: float, size: Size, source: str) -> "Camera":
        """`fov` is in degrees across the longer side, so that turning a phone changes nothing."""
        focal = max(size) / 2 / math.tan(math.radians(fov) / 2)
        rows = [[focal, 0, (size[1] - 1) / 2], [0, focal, (size[0] - 1) / 2], [0, 0, 1]]
        return cls(np.array(rows, np.float32), size, source)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Camera":
        size = (stored["height"], stored["width"])
        lens = (tuple(stored.get("distortion", ())), stored.get("fisheye", False))
        return cls(np.array(stored["matrix"], np.float32), size, stored["source"], *lens)

    def to_json(self) -> dict[str, Any]:
        matrix, (height, width) = self.matrix.astype(float).round(3).tolist(), self.size
        stored = {"matrix": matrix, "height": height, "width": width, "source": self.source}
        lens = {"distortion": list(self.distortion), "fisheye": self.fisheye}
        return stored | lens if self.distorts else stored

    def numbers(self) -> dict[str, Any]:
        """As `inspect` lists it."""
        (fx, _, cx), (_, fy, cy), _ = self.matrix.astype(float).round(4).tolist()
        found = {"fx": fx, "fy": fy, "cx": cx, "cy": cy, "distortion": list(self.distortion)}
        return found | {"fisheye": self.fisheye, "height": self.size[0], "width": self.size[1]}

    def fits(self, size: Size) -> bool:
        """Whether frames of `size` have its shape."""
        return abs(math.log(self.size[0] / self.size[1] * size[1] / size[0])) < 0.03

    def at(self, size: Size) -> Float[np.ndarray, "3 3"]:
        return resize_camera(self.matrix, self.size, size)

    @property
    def fov(self) -> float:
        axis = int(self.size[0] > self.size[1])
        return math.degrees(2 * math.atan(max(self.size) / 2 / self.matrix[axis, axis]))

    def __str__(self) -> str:
        (height, width), fov = self.size, self.fov
        lens = ""
        if self.distorts:
            lens = " before its fisheye lens" if self.fisheye else " before its lens's distortion"
        return (
            f"focal length {self.matrix[0, 0]:.1f} px at {width} x {height}, a view of {fov:.1f} "
            f"degrees{lens} ({self.source})"
        )


class Capture(NamedTuple):
    """What a reader's optional `capture(size)` returns."""

    cameras: dict[str, Camera]  # by clip
    metres: tuple[str, ...] = ()  # the options that tell the scale

    def describe(self) -> list[str]:
        lines = [f"Camera of {name}: {camera}" for name, camera in self.cameras.items()]
        if self.metres:
            lines.append(f"Metres come from: {', '.join(self.metres)}.")
        return lines


def field_of_view(text: str) -> float:
    if not 5 <= (fov := positive("fov", text)) <= 170:
        raise InputError(f"fov must be between 5 and 170 degrees, not {text}.")
    return fov
