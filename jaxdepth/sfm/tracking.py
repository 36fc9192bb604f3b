"""Following corners from one frame to another, by Lucas and Kanade's method on a pyramid.

This is the NumPy tracker, on whose keyframes earlier runs resume, and the parts that the faster one
in `opencv_tracking.py` shares. A position is (column, row) in a `View`, or NaN for none.
"""

import numpy as np
from jaxtyping import Bool, Float, UInt8
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy import ndimage

from jaxdepth.formats.sizes import Size

POINTS = 256
_PIXELS = 120_000  # frames are tracked at this size, so that thresholds mean the same for all
_CONTRAST = 25  # a dimmer frame is raised to this deviation, so that it has corners too
_RADIUS = 5  # of a patch
_ITERATIONS = 5  # at each level
_ALIKE = 0.8  # the least correlation of two patches that match

Points = Float[np.ndarray, "n 2"]
Homography = Float[np.ndarray, "3 3"]


def view_size(size: Size) -> Size:
    factor = (_PIXELS / (size[0] * size[1])) ** 0.5
    return max(round(size[0] * factor), 32), max(round(size[1] * factor), 32)


class View:
    """A frame in grey, at the size for tracking and at each half of that."""

    def __init__(self, image: UInt8[np.ndarray, "h w 3"]) -> None:
        self.size = view_size((image.shape[0], image.shape[1]))
        grey = Image.fromarray(image).convert("L").resize(self.size[::-1], Image.Resampling.HAMMING)
        values = np.asarray(grey, np.float32)
        self.grey = Image.fromarray(values * np.float32(max(_CONTRAST / (values.std() + 2), 1)))
        self.levels = _pyramid(self.grey)


def _pyramid(grey: Image.Image) -> list[Float[np.ndarray, "_ _"]]:
    return [ndimage.gaussian_filter(np.asarray(grey.reduce(2**n)), 0.7) for n in range(4)]


def corners(view: View, allowed: Bool[np.ndarray, "h w"] | None = None) -> Points:
    """The best corner (Shi and Tomasi's) of each cell of a grid, in `POINTS` rows."""
    down, across = np.gradient(view.levels[0])
    xx, xy, yy = (ndimage.uniform_filter(p, 7) for p in (across**2, across * down, down**2))
    strength = (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)
    usable = np.ones(view.size, bool) if allowed is None else allowed
    return strongest(strength * ndimage.minimum_filter(usable, 2 * _RADIUS + 3, mode="constant"))


def strongest(strength: Float[np.ndarray, "h w"]) -> Points:
    cell = int(np.ceil((strength.size / POINTS) ** 0.5))
    rows, columns = (side // cell for side in strength.shape)
    top, left = (side % cell // 2 for side in strength.shape)
    grid = strength[top:, left:][: rows * cell, : columns * cell].reshape(rows, cell, -1, cell)
    cells = grid.swapaxes(1, 2).reshape(rows * columns, -1)
    (y, x), (row, column) = divmod(cells.argmax(1), cell), divmod(np.arange(len(cells)), columns)
    found = np.stack([left + column * cell + x, top + row * cell + y], axis=1)[cells.max(1) > 0.3]
    return np.concatenate([found, np.full((POINTS - len(found), 2), np.nan)]).astype(np.float32)


def follow(first: View, second: View, points: Points) -> Points:
    """Where the points of `first` are in `second`.

    A rough pass finds how the whole view turned and grew. The exact pass runs with that undone.
    """
    result, given = np.full_like(points, np.nan), exists(points)
    if given.sum() < 8:
        return result
    start = points[given]
    shift = 4 * overall_shift(first.levels[2], second.levels[2])
    rough, good = _descend(first.levels, second.levels, start, shift, finest=1)
    if good.sum() < 8:
        return result
    warp = fit_homography(start[good], rough[good])
    centres = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])  # Pillow counts from the corner
    sampling = centres @ warp @ np.linalg.inv(centres)
    undone = second.grey.transform(
        second.grey.size,
        Image.Transform.PERSPECTIVE,
        (sampling / sampling[2, 2]).ravel()[:8].tolist(),
        Image.Resampling.BICUBIC,
    )
    exact, good = _descend(first.levels[:3], _pyramid(undone), start, np.zeros(2), finest=0)
    ends = apply_homography(warp, exact)
    good &= np.all((ends > _RADIUS) & (ends < np.subtract(second.size[::-1], _RADIUS + 1)), axis=1)
    result[given] = np.where(agreeing(start, exact - start, good)[:, None], ends, np.nan)
    return result


def exists(points: Float[np.ndarray, "*n 2"]) -> Bool[np.ndarray, " *n"]:
    return ~np.isnan(points[..., 0])


def fit_homography(start: Points, end: Points) -> Homography:
    """The plane-to-plane map that most of the points follow."""
    unit = np.array([[300, 0, start[:, 0].mean()], [0, 300, start[:, 1].mean()], [0, 0, 1]])
    a, b = (apply_homography(np.linalg.inv(unit), each) for each in (start, end))
    ray, zero = np.column_stack([a, np.ones(len(a))]), np.zeros((len(a), 3))
    rows = np.stack([np.hstack([ray, zero, -b[:, :1] * a]), np.hstack([zero, ray, -b[:, 1:] * a])])
    # The unknown is the change from standing still, which a little damping then prefers.
    flow, errors = (b - a).T, (b - a - np.median(b - a, axis=0)).T
    for _ in range(6):
        distance = np.hypot(*errors)
        weighted = rows / (1 + (distance / (np.median(distance) + 1e-3)) ** 2)[:, None]
        normal = np.einsum("kni,knj->ij", weighted, rows) + 1e-4 * np.eye(8)
        change = np.linalg.solve(normal, np.einsum("kni,kn->i", weighted, flow))
        errors = flow - rows @ change
    return unit @ (np.eye(3) + np.append(change, 0).reshape(3, 3)) @ np.linalg.inv(unit)


def apply_homography(warp: Homography, points: Points) -> Points:
    moved = points @ warp[:, :2].T + warp[:, 2]
    return moved[:, :2] / moved[:, 2:]


def overall_shift(first: Float[np.ndarray, "h w"], second: Float[np.ndarray, "h w"]) -> np.ndarray:
    """How far the whole picture slid, by phase correlation."""
    window = np.outer(*(np.hanning(side) ** 0.5 for side in first.shape))
    a, b = (np.fft.rfft2((each - each.mean()) * window) for each in (first, second))
    cross = b * a.conj()
    peaks = np.fft.irfft2(cross / (np.abs(cross) ** 0.8 + 1e-6), first.shape)
    best = np.unravel_index(ndimage.gaussian_filter(peaks, 1, mode="wrap").argmax(), first.shape)
    half = np.floor_divide(first.shape, 2)
    return ((best + half) % first.shape - half)[::-1]


def _descend(
    first: list[np.ndarray], second: list[np.ndarray], start: Points, shift: np.ndarray, finest: int
) -> tuple[Points, Bool[np.ndarray, " n"]]:
    """Refines `start + shift` from the coarsest level. Brightness and contrast may differ."""
    flow = np.broadcast_to(shift, start.shape).astype(np.float32)
    for level in reversed(range(finest, len(first))):
        at, flow = (start + 0.5) / 2**level - 0.5, flow / 2**level
        wide = _patches(_windows(first[level], _RADIUS + 1), at)
        patch, contrast = _standardised(wide[:, 1:-1, 1:-1])
        slopes = [wide[:, 1:-1, 2:] - wide[:, 1:-1, :-2], wide[:, 2:, 1:-1] - wide[:, :-2, 1:-1]]
        slope = np.stack(slopes, axis=1).reshape(len(at), 2, -1) / (2 * contrast[..., None])
        slope -= slope.mean(axis=2, keepdims=True)
        solver = np.linalg.inv(slope @ slope.swapaxes(1, 2) + np.eye(2, dtype="f4") / 1000) @ slope
        windows = _windows(second[level], _RADIUS)
        for _ in range(_ITERATIONS):
            seen, _ = _standardised(_patches(windows, at + flow))
            flow = flow + np.clip((solver @ (patch - seen)[..., None])[..., 0], -2, 2)
        flow, good = flow * 2**level, np.sum(patch * seen, axis=1) > _ALIKE
        if level > finest and good.any():  # the lost start again from their neighbours' answer
            flow = np.where(agreeing(start, flow, good)[:, None], flow, _around(start, flow, good))
    return start + flow, good


def _windows(image: Float[np.ndarray, "h w"], radius: int) -> Float[np.ndarray, "h w p p"]:
    return sliding_window_view(np.pad(image, (radius, radius + 1), "edge"), (2 * radius + 2,) * 2)


def _patches(windows: Float[np.ndarray, "h w p p"], at: Points) -> Float[np.ndarray, "n p-1 p-1"]:
    """All pixels of a patch share one fraction, so bilinear sampling is a blend of two shifts."""
    at = np.clip(at, 0, np.subtract(windows.shape[1::-1], 1))
    x, y = (at % 1).astype(np.float32).T[..., None, None]
    whole = windows[at[:, 1].astype(int), at[:, 0].astype(int)]
    rows = whole[:, :-1] + y * (whole[:, 1:] - whole[:, :-1])
    return rows[..., :-1] + x * (rows[..., 1:] - rows[..., :-1])


def _standardised(patches: Float[np.ndarray, "n p p"]) -> tuple[np.ndarray, np.ndarray]:
    flat = patches.reshape(len(patches), -1)
    flat = flat - flat.mean(axis=1, keepdims=True)
    contrast = np.sqrt(np.einsum("np,np->n", flat, flat))[:, None] + 1e-2
    return flat / contrast, contrast


def _around(start: Points, flow: Points, good: Bool[np.ndarray, " n"]) -> Points:
    """The median flow of the five nearest good points."""
    apart = np.abs(start[:, :1] - start[good, 0]) + np.abs(start[:, 1:] - start[good, 1])
    return np.median(flow[good][np.argsort(apart, axis=1)[:, :5]], axis=1)


def agreeing(start: Points, flow: Points, good: Bool[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
    """A chance match moves unlike its neighbours."""
    if not good.any():
        return good
    around = _around(start, flow, good)
    return good & (np.hypot(*(flow - around).T) < 3 + 0.3 * np.hypot(*around.T))
