"""Between a lens's own pixels and those of the pinhole camera that a network sees."""

import functools
import json
import math
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Shaped, UInt8

from jaxdepth.formats.cameras import Camera
from jaxdepth.formats.sizes import Size
from jaxdepth.runtime.opencv import opencv

_WIDEST = 120  # degrees; a pinhole spends ever more of its pixels on the rim
_SMALLEST = 0.6  # the least that the centre shrinks to, so that the rim fits in


class Lens:
    """Every method takes frames of any size that has the camera's shape.

    Attributes:
        pinhole: the undistorted frames' camera. It steps back until it sees all that the lens
            does, within two limits. Stored models rest on this rule.
    """

    def __init__(self, camera: Camera) -> None:
        self.camera, (height, width) = camera, camera.size
        self._coefficients = np.array(camera.distortion or [0] * 4, float)
        self._maps = functools.lru_cache(8)(self._make_maps)
        (fx, _, cx), (_, fy, cy), _ = camera.matrix.astype(float)
        rim = np.array([(x, y) for x in (0, cx, width - 1) for y in (0, cy, height - 1)])
        rays = self._rays(rim, camera.matrix.astype(float))
        plain = (rim - (cx, cy)) / (fx, fy)
        reach = np.nan_to_num(np.abs(rays) / np.maximum(np.abs(plain), 1e-9), nan=np.inf)
        needed = 1 / np.max(reach, where=np.abs(plain) > 0.01, initial=1)
        widest = max(width / fx, height / fy) / 2 / math.tan(math.radians(_WIDEST / 2))
        zoom = min(max(needed, widest, _SMALLEST), 1)
        matrix = np.array([[zoom * fx, 0, cx], [0, zoom * fy, cy], [0, 0, 1]], np.float32)
        self.pinhole = Camera(matrix, camera.size, camera.source)

    def undistort(self, image: UInt8[np.ndarray, "h w 3"]) -> UInt8[np.ndarray, "h w 3"]:
        """Where the lens sees nothing, its border is drawn out."""
        cv2, source = opencv(), self._maps(image.shape[:2], False)[0]
        return cv2.remap(image, source, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)

    def undistort_label(self, values: Shaped[np.ndarray, "h w"]) -> Shaped[np.ndarray, "h w"]:
        """It never blends, and gives 0 where the lens sees nothing."""
        cv2, (source, seen) = opencv(), self._maps(values.shape, False)
        moved = cv2.remap(values.astype(np.float32), source, None, cv2.INTER_NEAREST)
        return (moved * seen).astype(values.dtype)

    def distort(self, values: Float[np.ndarray, "h w"]) -> Float[np.ndarray, "h w"]:
        """Onto the lens's own pixels, with 0 where the pinhole sees nothing."""
        cv2, (source, seen) = opencv(), self._maps(values.shape, True)
        return seen * cv2.remap(
            values, source, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )

    def undistort_points(self, pixels: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 2"]:
        matrix = self.pinhole.matrix
        return self._rays(pixels, self.camera.matrix) * matrix.diagonal()[:2] + matrix[:2, 2]

    def _make_maps(
        self, size: Size, onto_lens: bool
    ) -> tuple[Float[np.ndarray, "h w 2"], Bool[np.ndarray, "h w"]]:
        """Where each pixel comes from, and whether that is in view."""
        own, pinhole = (each.at(size).astype(float) for each in (self.camera, self.pinhole))
        pixels = np.indices(size)[::-1].reshape(2, -1).T.astype(float)
        if onto_lens:
            source = self._rays(pixels, own) * pinhole.diagonal()[:2] + pinhole[:2, 2]
            seen = ~np.isnan(source[:, 0])
        else:
            rays = (pixels - pinhole[:2, 2]) / pinhole.diagonal()[:2]
            source = self._pixels(rays, own)
            # Far out, a polynomial folds back into the frame.
            seen = np.linalg.norm(self._rays(source, own) - rays, axis=1) < 1 / own[0, 0]
        seen &= np.all((source > -0.5) & (source < np.subtract(size[::-1], 0.5)), axis=1)
        source = np.clip(np.nan_to_num(source), -1, max(size))
        return source.reshape(*size, 2).astype(np.float32), seen.reshape(size)

    def _pixels(self, rays: Float[np.ndarray, "n 2"], matrix: np.ndarray) -> Any:
        if self.camera.fisheye:
            return opencv().fisheye.distortPoints(rays[None], matrix, self._coefficients)[0]
        # OpenCV's `projectPoints` also fills a Jacobian of 30 numbers for each point.
        k1, k2, p1, p2, k3, k4, k5, k6 = np.pad(self._coefficients, (0, 8))[:8]
        (x, y), r = rays.T, np.sum(rays**2, axis=1)
        gain = (1 + r * (k1 + r * (k2 + r * k3))) / (1 + r * (k4 + r * (k5 + r * k6)))
        across = x * gain + 2 * p1 * x * y + p2 * (r + 2 * x * x)
        down = y * gain + 2 * p2 * x * y + p1 * (r + 2 * y * y)
        return np.stack([across, down], axis=1) * matrix.diagonal()[:2] + matrix[:2, 2]

    def _rays(self, pixels: Float[np.ndarray, "n 2"], matrix: np.ndarray) -> Any:
        """NaN where the model has no answer, as behind a fisheye."""
        cv2, points, matrix = opencv(), pixels[:, None].astype(float), matrix.astype(float)
        if self.camera.fisheye:
            rays = cv2.fisheye.undistortPoints(points, matrix, self._coefficients)[:, 0]
        else:  # OpenCV's own five rounds are too few at the corners of a wide lens
            rays = cv2.undistortPoints(points, matrix, self._coefficients)[:, 0]
            for _ in range(25):
                rays += (pixels - self._pixels(rays, matrix)) / matrix.diagonal()[:2]
                rays = np.clip(rays, -10, 10)
        returns = np.linalg.norm(self._pixels(rays, matrix) - pixels, axis=1) < 0.5
        return np.where(returns[:, None], rays, np.nan)


def lens_of(camera: Camera) -> Lens | None:
    """None if it does not distort. Equal cameras share their maps."""
    return _shared(json.dumps(camera.to_json())) if camera.distorts else None


def pinhole_of(camera: Camera) -> Camera:
    return lens.pinhole if (lens := lens_of(camera)) else camera


@functools.lru_cache(16)
def _shared(stored: str) -> Lens:
    return Lens(Camera.from_json(json.loads(stored)))
