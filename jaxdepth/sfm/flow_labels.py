"""Depth with an error bar for each pixel, from dense optical flow to the frames around one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxdepth.runtime.opencv import opencv
from jaxdepth.sfm import bundle_adjustment as bundle
from jaxdepth.sfm.opencv_tracking import View, corners, follow, unwarped
from jaxdepth.sfm.tracking import (
    Homography,
    apply_homography,
    exists,
    fit_homography,
)

OFFSETS = (-5, -3, -2, -1, 1, 2, 3, 5)  # in keyframes
LOOSEST = 0.25  # a label with a wider error bar is left out
# In the pixels of a `View`:
_RETURN, _EPIPOLAR, _FLOW_ERROR, _CORNER_ERROR = 1.0, 1.2, 0.5, 0.4
_TEXTURE = 1.5  # grey levels a pixel; flow along a fainter slope is mostly a guess
_POSE_ERROR = (0.005, 0.02)  # of given poses: radians, and a share of the longest baseline
_MATCHED = 20  # the fewest corners that place a neighbour


class FlowLabel(NamedTuple):
    depth: Float[np.ndarray, "h w"]  # in the unit of the poses if given; 0 for none
    error: Float[np.ndarray, "h w"]  # of its logarithm


def flow_label(
    view: View,
    neighbours: Sequence[View],
    guesses: Sequence[Homography],
    camera: Float[np.ndarray, "3 3"],
    allowed: Bool[np.ndarray, "h w"] | None,
    given: Float[np.ndarray, "k 4 4"] | None,
) -> FlowLabel:
    """At half the view's size. `guesses` take its pixels roughly to each neighbour's.

    `given` is `neighbour_from_view`. The corners refine it, or without it, solve it.
    """
    points = corners(view, allowed)
    points, size = points[exists(points)], (view.size[0] // 2, view.size[1] // 2)
    ends = np.array([follow(view, n, points, g) for n, g in zip(neighbours, guesses, strict=True)])
    ends = ends.reshape(len(neighbours), len(points), 2)
    used = np.flatnonzero(exists(ends).sum(axis=1) >= _MATCHED).tolist()
    if not used:
        return FlowLabel(np.zeros(size, "f4"), np.zeros(size, "f4"))
    to_rays = np.linalg.inv(camera)
    rays, landed = (apply_homography(to_rays, x.reshape(-1, 2)) for x in (points, ends[used]))
    noise, known = _CORNER_ERROR / camera[0, 0], None if given is None else given[used]
    motions = _solve(rays, landed.reshape(len(used), -1, 2), noise, known)
    pixels = _resized(np.indices(view.size, "f4")[::-1].transpose(1, 2, 0), size)
    slopes = _structure(view, size)
    estimates = []
    for k, motion in zip(used, motions, strict=True):
        warp = fit_homography(points[exists(ends[k])], ends[k][exists(ends[k])])
        flowed = _flow(view, neighbours[k], warp, pixels, allowed)
        estimates.append(_triangulate(pixels, flowed, camera, motion, slopes))
    return _combine(*np.stack(estimates, axis=1))


def _solve(
    rays: Float[np.ndarray, "n 2"],
    ends: Float[np.ndarray, "k n 2"],
    noise: float,
    given: Float[np.ndarray, "k 4 4"] | None,
) -> Float[np.ndarray, "k 4 4"]:
    """`neighbour_from_view`."""
    targets, narrowing = 1 + np.arange(len(ends)), noise * np.geomspace(30, 1, 6)

    def fitted(nearness: np.ndarray, frames: bundle.Frames) -> tuple[float, np.ndarray, np.ndarray]:
        """The poses alone come first, under the guessed depths."""
        host = bundle.Host(0, rays, nearness, nearness, targets, ends)
        if given is None:
            bundle.adjust(frames, [host], 10 * narrowing[:3], doubt=1e-3)
            host.guess = np.zeros(len(rays))
        cost = bundle.adjust(frames, [host], [*narrowing, noise, noise, noise], doubt=3)
        return cost, host.nearness, frames.camera_from_world[1:]

    if given is not None:
        frames = bundle.Frames.at(np.concatenate([np.eye(4)[None], given]))
        baseline = np.linalg.norm(given[:, :3, 3], axis=1).max() + 1e-9
        errors = np.repeat([_POSE_ERROR[0], _POSE_ERROR[1] * baseline], 3)
        frames.stiffness[1:, :6], frames.stiffness[0, 6] = errors**-2, 0
        solved = fitted(np.full(len(rays), -np.log(10 * baseline)), frames)[2]
        lengths = [np.linalg.norm(each[:, :3, 3], axis=1) for each in (given, solved)]
        solved[:, :3, 3] *= lengths[0] @ lengths[1] / (lengths[1] @ lengths[1] + 1e-18)
        return solved
    still = np.tile(np.eye(4), (1 + len(ends), 1, 1))
    first = fitted(rays[:, 1].copy(), bundle.Frames.at(still))
    # Over a short way, the same scene with near and far exchanged explains the flow almost as well.
    second = fitted(np.clip(np.median(first[1]) - first[1], -1, 1), bundle.Frames.at(still))
    return min(first, second, key=lambda fit: fit[0])[2]


def _resized(values: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return opencv().resize(values, size[::-1], interpolation=opencv().INTER_AREA)


def _structure(view: View, size: tuple[int, int]) -> Float[np.ndarray, "3 h w"]:
    """The local means of the image's slopes: x², x y and y²."""
    down, across = np.gradient(view.levels[0])
    products = (across**2, across * down, down**2)
    return np.stack([opencv().blur(_resized(each, size), (7, 7)) for each in products])


def _flow(
    view: View,
    other: View,
    warp: Homography,
    pixels: Float[np.ndarray, "h w 2"],
    allowed: Bool[np.ndarray, "H W"] | None,
) -> Float[np.ndarray, "h w 2"]:
    """Where each of `pixels` is in the other view. NaN unless the flow back returns it."""
    cv2, undone = opencv(), unwarped(other.detail, warp)
    solver = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    there, back = solver.calc(view.detail, undone, None), solver.calc(undone, view.detail, None)
    ends = pixels + _resized(there, pixels.shape[:2])
    returned = ends + cv2.remap(back, ends, None, cv2.INTER_LINEAR)
    ends = cv2.perspectiveTransform(ends, warp)
    usable = np.ones(view.size, "u1") if allowed is None else allowed.astype("u1")
    good = np.linalg.norm(returned - pixels, axis=-1) < _RETURN
    for each in (pixels, ends):
        good &= cv2.remap(usable, each, None, cv2.INTER_NEAREST) > 0
    return np.where(good[..., None], ends, np.nan)


def _triangulate(
    pixels: Float[np.ndarray, "h w 2"],
    ends: Float[np.ndarray, "h w 2"],
    camera: Float[np.ndarray, "3 3"],
    motion: Float[np.ndarray, "4 4"],
    slopes: Float[np.ndarray, "3 h w"],
) -> Float[np.ndarray, "2 h w"]:
    """Inverse depth from one neighbour, and one over its variance."""
    turn = (camera @ motion[:3, :3] @ np.linalg.inv(camera)).astype("f4")
    shift, (u, v) = (camera @ motion[:3, 3]).astype("f4"), ends.transpose(2, 0, 1)
    x, y, z = (row[0] * pixels[..., 0] + row[1] * pixels[..., 1] + row[2] for row in turn)
    along_x, along_y, flow_x, flow_y = (
        shift[0] - u * shift[2],
        shift[1] - v * shift[2],
        u * z - x,
        v * z - y,
    )
    square = along_x**2 + along_y**2 + 1e-12
    inverse_depth = (along_x * flow_x + along_y * flow_y) / square
    ratio = np.maximum(z + inverse_depth * shift[2], 0.05)
    stray = np.abs(along_x * flow_y - along_y * flow_x) / np.sqrt(square) / ratio
    texture = (
        slopes[0] * along_x**2 + 2 * slopes[1] * along_x * along_y + slopes[2] * along_y**2
    ) / square
    variance = _FLOW_ERROR**2 * (1 + _TEXTURE**2 / (np.abs(texture) + 1e-2)) + stray**2
    return np.where(stray < _EPIPOLAR, [inverse_depth, square / ratio**2 / variance], 0)


def _combine(
    inverse_depths: Float[np.ndarray, "k h w"], weights: Float[np.ndarray, "k h w"]
) -> FlowLabel:
    """The error bar joins the flow's own error with the neighbours' spread."""
    shares = weights
    for _ in range(3):
        total = shares.sum(axis=0) + 1e-20
        mean = np.sum(shares * inverse_depths, axis=0) / total
        shares = weights / (1 + weights * (inverse_depths - mean) ** 2 / 4)
    spread = np.sum(shares * (inverse_depths - mean) ** 2, axis=0) / total
    error = np.sqrt(spread + 1 / total) / np.maximum(mean, 1e-9)
    valid = (error < LOOSEST) & (np.count_nonzero(weights, axis=0) >= 2)
    depth = np.where(valid, 1 / np.maximum(mean, 1e-9), 0)
    return FlowLabel(depth.astype("f4"), np.where(valid, error, 0).astype("f4"))
