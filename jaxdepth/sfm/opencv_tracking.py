"""`tracking.py`'s three operations, on OpenCV."""

import functools

import numpy as np
from jaxtyping import Bool, Float, UInt8

from jaxdepth.runtime.opencv import opencv
from jaxdepth.sfm import tracking
from jaxdepth.sfm.tracking import Homography, Points, apply_homography, exists

_CONTRAST = 25  # a dimmer frame is raised to this deviation, so that it has corners too
_RADIUS = 5  # of a patch
_ALIKE = 0.8  # the least correlation of two patches that match


class View:
    """A frame in grey, at the size for tracking."""

    def __init__(self, image: UInt8[np.ndarray, "h w 3"]) -> None:
        cv2, self.size = opencv(), tracking.view_size((image.shape[0], image.shape[1]))
        grey = cv2.cvtColor(np.ascontiguousarray(image), cv2.COLOR_RGB2GRAY)
        way = cv2.INTER_AREA if len(grey) > self.size[0] else cv2.INTER_CUBIC
        self.grey = cv2.resize(grey, self.size[::-1], interpolation=way)
        gain = max(_CONTRAST / (float(cv2.meanStdDev(self.grey)[1].item()) + 2), 1)
        self.levels = [cv2.GaussianBlur(self.grey * np.float32(gain), (5, 5), 0.7)]
        for _ in range(2):
            self.levels.append(cv2.pyrDown(self.levels[-1]))

    @functools.cached_property
    def detail(self) -> UInt8[np.ndarray, "h w"]:
        """Less its local mean, since OpenCV's tracker takes brightness to be constant."""
        cv2, grey = opencv(), self.levels[0]
        return cv2.addWeighted(grey, 1.5, cv2.blur(grey, (41, 41)), -1.5, 128, dtype=cv2.CV_8U)


def corners(view: View, allowed: Bool[np.ndarray, "h w"] | None = None) -> Points:
    cv2, usable = opencv(), np.ones(view.size, "u1") if allowed is None else allowed.astype("u1")
    inside = cv2.erode(usable, np.ones((2 * _RADIUS + 3,) * 2, "u1"), borderValue=0)
    return tracking.strongest(cv2.cornerMinEigenVal(view.levels[0], 7) / 4 * inside)


def follow(first: View, second: View, points: Points, guess: Homography | None = None) -> Points:
    """A rough pass finds how the whole view turned and grew. The exact one undoes that."""
    result, given = np.full_like(points, np.nan), exists(points)
    if given.sum() < 8:
        return result
    start = points[given]
    if guess is None:
        shift = 4 * tracking.overall_shift(first.levels[2], second.levels[2])
        guess = np.array([[1, 0, shift[0]], [0, 1, shift[1]], [0, 0, 1.0]])
    rough, alike = _pass(first, second, start, guess, window=17, levels=3)
    if (good := alike > _ALIKE - 0.2).sum() < 8:
        return result
    warp = tracking.fit_homography(start[good], apply_homography(guess, rough[good]))
    exact, alike = _pass(first, second, start, warp, window=2 * _RADIUS + 1, levels=2)
    ends = apply_homography(warp, exact)
    inside = np.all((ends > _RADIUS) & (ends < np.subtract(second.size[::-1], _RADIUS + 1)), axis=1)
    good = tracking.agreeing(start, exact - start, (alike > _ALIKE) & inside)
    result[given] = np.where(good[:, None], ends, np.nan)
    return result


def unwarped(grey: UInt8[np.ndarray, "h w"], warp: Homography) -> UInt8[np.ndarray, "h w"]:
    """Each pixel, from where `warp` takes it."""
    cv2 = opencv()
    flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, grey.shape[::-1]
    return cv2.warpPerspective(grey, warp, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _pass(
    first: View, second: View, start: Points, warp: Homography, window: int, levels: int
) -> tuple[Points, Float[np.ndarray, " n"]]:
    """Where the points are once `warp` is undone, and the correlation of their patches."""
    cv2, undone = opencv(), unwarped(second.detail, warp)
    options = {"winSize": (window, window), "maxLevel": levels, "criteria": (3, 8, 0.02)}
    ends, found, _ = cv2.calcOpticalFlowPyrLK(
        first.detail, undone, start, None, minEigThreshold=1e-6, **options
    )
    ends = np.nan_to_num(ends.reshape(-1, 2))
    return ends, found.ravel() * np.sum(_patches(first.detail, start) * _patches(undone, ends), 1)


def _patches(grey: UInt8[np.ndarray, "h w"], at: Points) -> Float[np.ndarray, "n p"]:
    """Each has mean 0 and length 1."""
    cv2, offsets = opencv(), np.indices((2 * _RADIUS + 1,) * 2, "f4").reshape(2, -1) - _RADIUS
    patches = cv2.remap(grey, at[:, :1] + offsets[0], at[:, 1:] + offsets[1], cv2.INTER_LINEAR)
    patches = patches - patches.mean(axis=1, keepdims=True, dtype=np.float32)
    return patches / (np.sqrt(np.einsum("np,np->n", patches, patches))[:, None] + 1e-2)
