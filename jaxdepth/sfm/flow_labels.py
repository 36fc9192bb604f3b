"""Triangulate depth, with an error bar for each pixel, from optical flow to nearby frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxdepth.runtime.opencv import opencv
from jaxdepth.sfm import bundle_adjustment as bundle
from jaxdepth.sfm.homography import Homography, apply_homography, fit_homography, undo_warp
from jaxdepth.sfm.tracking import View, find_corners, follow, is_tracked

MAX_ERROR = 0.25  # a label with a wider error bar is left out
_MIN_MATCHES = 20  # the fewest corners that place a neighbour
_FAINT_TEXTURE = 1.5  # grey levels a pixel; flow along a fainter gradient is mostly a guess
_ROTATION_SIGMA = 0.005  # of given poses, in radians
_TRANSLATION_SIGMA = 0.02  # of given poses, as a fraction of the longest baseline

# In the pixels of a `View`:
_MAX_ROUND_TRIP = 1.0  # by how much the flow there and back may miss its start
_MAX_OFF_LINE = 1.2  # how far from its epipolar line the flow may end
_FLOW_SIGMA = 0.5
_CORNER_SIGMA = 0.4


class FlowLabel(NamedTuple):
    """Triangulated depth. Both maps are 0 where there is no label."""

    depth: Float[np.ndarray, "h w"]  # in the unit of the poses, if they are given
    error: Float[np.ndarray, "h w"]  # of the depth's logarithm


def flow_label(
    view: View,
    neighbours: Sequence[View],
    rough_warps: Sequence[Homography],
    camera: Float[np.ndarray, "3 3"],
    mask: Bool[np.ndarray, "h w"] | None,
    given_motions: Float[np.ndarray, "k 4 4"] | None,
) -> FlowLabel:
    """Return the label of a frame, at half the size of its view.

    Args:
        view: the frame.
        neighbours: frames near it.
        rough_warps: take its pixels roughly to those of each neighbour.
        camera: in the pixels of the view.
        mask: false where the flow may neither start nor end.
        given_motions: `neighbour_from_view`, which the corners refine. If None, they solve it.
    """
    size = (view.size[0] // 2, view.size[1] // 2)
    corners = find_corners(view, mask)
    corners = corners[is_tracked(corners)]
    ends = np.zeros((len(neighbours), *corners.shape), np.float32)
    for k, (neighbour, warp) in enumerate(zip(neighbours, rough_warps, strict=True)):
        ends[k] = follow(view, neighbour, corners, warp)
    used = np.flatnonzero(is_tracked(ends).sum(axis=1) >= _MIN_MATCHES).tolist()
    if not used:
        return FlowLabel(np.zeros(size, np.float32), np.zeros(size, np.float32))

    to_rays = np.linalg.inv(camera)
    rays = apply_homography(to_rays, corners)
    end_rays = apply_homography(to_rays, ends[used].reshape(-1, 2)).reshape(len(used), -1, 2)
    ray_sigma = _CORNER_SIGMA / camera[0, 0]
    if given_motions is None:
        motions = _solve_motions(rays, end_rays, ray_sigma)
    else:
        motions = _refine_motions(rays, end_rays, ray_sigma, given_motions[used])

    pixels = _shrink(np.indices(view.size, np.float32)[::-1].transpose(1, 2, 0), size)
    structure = _structure_tensor(view, size)
    estimates = []
    for k, motion in zip(used, motions, strict=True):
        tracked = is_tracked(ends[k])
        warp = fit_homography(corners[tracked], ends[k][tracked])
        flow_ends = _dense_flow(view, neighbours[k], warp, pixels, mask)
        estimates.append(_triangulate(pixels, flow_ends, camera, motion, structure))
    return _combine(*np.stack(estimates, axis=1))


def _narrowing_sigmas(ray_sigma: float) -> list[float]:
    """Return the rounds of an adjustment that tolerates large errors at first."""
    return [*(ray_sigma * np.geomspace(30, 1, 6)), ray_sigma, ray_sigma, ray_sigma]


def _solve_motions(
    rays: Float[np.ndarray, "n 2"], end_rays: Float[np.ndarray, "k n 2"], ray_sigma: float
) -> Float[np.ndarray, "k 4 4"]:
    """Return `neighbour_from_view` from the corners alone, in an arbitrary unit."""
    sigmas = _narrowing_sigmas(ray_sigma)
    targets = 1 + np.arange(len(end_rays))

    def solve(log_inverse_depth: np.ndarray) -> tuple[float, bundle.Host, bundle.Frames]:
        frames = bundle.Frames.starting_at(np.tile(np.eye(4), (1 + len(end_rays), 1, 1)))
        host = bundle.Host(0, rays, log_inverse_depth, log_inverse_depth, targets, end_rays)
        # The poses alone come first, with the depths held at their guess.
        bundle.adjust(frames, [host], [10 * sigma for sigma in sigmas[:3]], prior_sigma=1e-3)
        host.prior = np.zeros(len(rays))
        return bundle.adjust(frames, [host], sigmas, prior_sigma=3), host, frames

    cost, host, frames = solve(rays[:, 1].copy())  # the guess: what is lower is nearer
    # Over a short way, the same scene with near and far exchanged explains the flow almost as well.
    exchanged = np.clip(np.median(host.log_inverse_depth) - host.log_inverse_depth, -1, 1)
    exchanged_cost, _, exchanged_frames = solve(exchanged)
    best = exchanged_frames if exchanged_cost < cost else frames
    return best.camera_from_world[1:]


def _refine_motions(
    rays: Float[np.ndarray, "n 2"],
    end_rays: Float[np.ndarray, "k n 2"],
    ray_sigma: float,
    given: Float[np.ndarray, "k 4 4"],
) -> Float[np.ndarray, "k 4 4"]:
    """Return the given `neighbour_from_view` fitted to the corners, in the same unit."""
    given_lengths = np.linalg.norm(given[:, :3, 3], axis=1)
    baseline = given_lengths.max() + 1e-9
    frames = bundle.Frames.starting_at(np.concatenate([np.eye(4)[None], given]))
    pose_sigmas = np.repeat([_ROTATION_SIGMA, _TRANSLATION_SIGMA * baseline], 3)
    frames.stiffness[1:, bundle.POSE] = pose_sigmas**-2
    frames.stiffness[0, bundle.SCALE] = 0
    guess = np.full(len(rays), -np.log(10 * baseline))
    host = bundle.Host(0, rays, guess, guess, 1 + np.arange(len(given)), end_rays)
    bundle.adjust(frames, [host], _narrowing_sigmas(ray_sigma), prior_sigma=3)

    motions = frames.camera_from_world[1:]
    lengths = np.linalg.norm(motions[:, :3, 3], axis=1)
    motions[:, :3, 3] *= given_lengths @ lengths / (lengths @ lengths + 1e-18)
    return motions


def _shrink(values: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return opencv().resize(values, size[::-1], interpolation=opencv().INTER_AREA)


def _structure_tensor(view: View, size: tuple[int, int]) -> Float[np.ndarray, "3 h w"]:
    """Return the local means of the products of the image's gradients: xx, xy and yy."""
    down, across = np.gradient(view.pyramid[0])
    products = (across**2, across * down, down**2)
    return np.stack([opencv().blur(_shrink(product, size), (7, 7)) for product in products])


def _dense_flow(
    view: View,
    neighbour: View,
    warp: Homography,
    pixels: Float[np.ndarray, "h w 2"],
    mask: Bool[np.ndarray, "H W"] | None,
) -> Float[np.ndarray, "h w 2"]:
    """Return where `pixels` are in the neighbour, with NaN where the flow back disagrees."""
    cv2 = opencv()
    aligned = undo_warp(neighbour.detail, warp)
    solver = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    forward = solver.calc(view.detail, aligned, None)
    backward = solver.calc(aligned, view.detail, None)
    aligned_ends = pixels + _shrink(forward, pixels.shape[:2])
    returned = aligned_ends + cv2.remap(backward, aligned_ends, None, cv2.INTER_LINEAR)
    ends = cv2.perspectiveTransform(aligned_ends, warp)

    valid = np.linalg.norm(returned - pixels, axis=-1) < _MAX_ROUND_TRIP
    usable = np.ones(view.size, np.uint8) if mask is None else mask.astype(np.uint8)
    for positions in (pixels, ends):
        valid &= cv2.remap(usable, positions, None, cv2.INTER_NEAREST) > 0
    return np.where(valid[..., None], ends, np.nan)


def _triangulate(
    pixels: Float[np.ndarray, "h w 2"],
    ends: Float[np.ndarray, "h w 2"],
    camera: Float[np.ndarray, "3 3"],
    motion: Float[np.ndarray, "4 4"],
    structure: Float[np.ndarray, "3 h w"],
) -> Float[np.ndarray, "2 h w"]:
    """Return the inverse depth that one neighbour gives, and its weight: one over its variance."""
    rotation = (camera @ motion[:3, :3] @ np.linalg.inv(camera)).astype(np.float32)
    shift = (camera @ motion[:3, 3]).astype(np.float32)
    end_x, end_y = ends.transpose(2, 0, 1)
    # Where each pixel would land if it were infinitely far away, in homogeneous coordinates.
    x, y, z = (row[0] * pixels[..., 0] + row[1] * pixels[..., 1] + row[2] for row in rotation)
    flow_x = end_x * z - x
    flow_y = end_y * z - y
    # The flow that an inverse depth of 1 would cause. It runs along the epipolar line.
    line_x = shift[0] - end_x * shift[2]
    line_y = shift[1] - end_y * shift[2]
    line_squared = line_x**2 + line_y**2 + 1e-12

    inverse_depth = (line_x * flow_x + line_y * flow_y) / line_squared
    depth_ratio = np.maximum(z + inverse_depth * shift[2], 0.05)
    off_line = np.abs(line_x * flow_y - line_y * flow_x) / np.sqrt(line_squared) / depth_ratio
    xx, xy, yy = structure
    texture = (xx * line_x**2 + 2 * xy * line_x * line_y + yy * line_y**2) / line_squared
    variance = _FLOW_SIGMA**2 * (1 + _FAINT_TEXTURE**2 / (np.abs(texture) + 1e-2)) + off_line**2
    weight = line_squared / depth_ratio**2 / variance
    return np.where(off_line < _MAX_OFF_LINE, [inverse_depth, weight], 0)


def _combine(
    inverse_depths: Float[np.ndarray, "k h w"], weights: Float[np.ndarray, "k h w"]
) -> FlowLabel:
    """Return the robust mean of the estimates. Its error bar adds their spread to their error."""
    robust_weights = weights
    for _ in range(3):
        total = robust_weights.sum(axis=0) + 1e-20
        mean = np.sum(robust_weights * inverse_depths, axis=0) / total
        robust_weights = weights / (1 + weights * (inverse_depths - mean) ** 2 / 4)
    spread = np.sum(robust_weights * (inverse_depths - mean) ** 2, axis=0) / total
    mean = np.maximum(mean, 1e-9)
    error = np.sqrt(spread + 1 / total) / mean
    valid = (error < MAX_ERROR) & (np.count_nonzero(weights, axis=0) >= 2)
    return FlowLabel(
        depth=np.where(valid, 1 / mean, 0).astype(np.float32),
        error=np.where(valid, error, 0).astype(np.float32),
    )
