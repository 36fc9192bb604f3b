"""Learn a video's focal length from its tracks.

Under the right focal length, some rigid motion puts every tracked point of a pair of frames on its
epipolar line. So each candidate gets the best motions that it allows, and the least error wins.
The pixels are taken as square, and the principal point as the centre.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from jaxdepth.formats.sizes import Size
from jaxdepth.sfm.tracking import is_tracked

_MIN_PAIRS = 8
_MAX_PAIRS = 150
_MIN_POINTS = 40  # in a pair that is used
_CANDIDATES = np.geomspace(0.25, 2.5, 19)  # over the longer side: 127 to 23 degrees across it
_NOISE = 0.3  # pixels
_CLEAR_MARGIN = 1.05  # how much worse a focal length must fit that is three candidates off, or 47%


class _Fit(NamedTuple):
    """The best motion of each pair of frames under one focal length."""

    cost: Float[np.ndarray, " m"]
    rotation: Float[np.ndarray, "m 3 3"]
    direction: Float[np.ndarray, "m 3"]  # of the translation


def learn_focal_length(pairs: Float[np.ndarray, "m 2 n 2"], size: Size) -> float | None:
    """Return the focal length in the tracks' pixels, from corners in pairs of frames of `size`.

    It returns None if the tracks do not tell, as when the camera never turns.
    """
    pairs = pairs[is_tracked(pairs).all(axis=1).sum(axis=1) >= _MIN_POINTS]
    if len(pairs) < _MIN_PAIRS:
        return None
    pairs = pairs[np.linspace(0, len(pairs) - 1, min(len(pairs), _MAX_PAIRS)).astype(int)]
    centred = pairs - (np.array(size[::-1]) - 1) / 2
    costs = _costs(centred, _CANDIDATES * max(size)).sum(axis=1)
    best = int(costs.argmin())
    rivals = costs[np.clip([best - 3, best + 3], 0, len(costs) - 1)]
    if not rivals.min() > _CLEAR_MARGIN * costs[best] + len(pairs):
        return None
    # The answer lies at the minimum of the parabola through the three lowest candidates.
    before, lowest, after = costs[best - 1 : best + 2]
    offset = (before - after) / (2 * (before + after - 2 * lowest))
    return float(_CANDIDATES[best] * (_CANDIDATES[1] / _CANDIDATES[0]) ** offset * max(size))


def _costs(
    pairs: Float[np.ndarray, "m 2 n 2"], focal_lengths: Float[np.ndarray, " f"]
) -> Float[np.ndarray, "f m"]:
    """Return each pair's cost under each focal length.

    Going outward from the middle candidate, each fit starts from the motions of the one before.
    """
    middle = len(focal_lengths) // 2
    fits = {middle: _first_fit(pairs, focal_lengths[middle])}
    for index in (*range(middle + 1, len(focal_lengths)), *reversed(range(middle))):
        previous = index - 1 if index > middle else index + 1
        # The same flow means less sideways motion under a longer focal length.
        ratio = focal_lengths[previous] / focal_lengths[index]
        factors = np.array([ratio, ratio, 1])
        angles = Rotation.from_matrix(fits[previous].rotation).as_rotvec() * factors
        rotation = Rotation.from_rotvec(angles).as_matrix()
        direction = fits[previous].direction * factors
        fits[index] = _fit(pairs, focal_lengths[index], rotation, direction, iterations=5)
    return np.stack([fits[index].cost for index in range(len(focal_lengths))])


def _first_fit(pairs: Float[np.ndarray, "m 2 n 2"], focal_length: float) -> _Fit:
    """Start from a motion along each of the three axes, and keep each pair's best result."""
    count = len(pairs)
    no_rotation = np.tile(np.eye(3), (count, 1, 1))
    tries = [
        _fit(pairs, focal_length, no_rotation, np.tile(axis, (count, 1)), iterations=12)
        for axis in np.eye(3)
    ]
    best = np.argmin([fit.cost for fit in tries], axis=0)
    return _Fit(*(np.stack(values)[best, np.arange(count)] for values in zip(*tries, strict=True)))


def _fit(
    pairs: Float[np.ndarray, "m 2 n 2"],
    focal_length: float,
    rotation: Float[np.ndarray, "m 3 3"],
    direction: Float[np.ndarray, "m 3"],
    iterations: int,
) -> _Fit:
    """Refine each pair's motion by Gauss-Newton on the distances to the epipolar lines."""
    seen = is_tracked(pairs[:, 0]) & is_tracked(pairs[:, 1])
    ones = np.ones((*pairs.shape[:3], 1))
    rays = np.concatenate([np.nan_to_num(pairs) / focal_length, ones], axis=-1)
    first, second = rays[:, 0], rays[:, 1]
    for step in range(iterations + 1):
        direction = direction / np.linalg.norm(direction, axis=1, keepdims=True)
        turned = first @ rotation.swapaxes(1, 2)
        line = np.cross(direction[:, None], turned)
        length = np.sqrt(np.sum(line[..., :2] ** 2, axis=-1, keepdims=True) + 1e-4) / focal_length
        distance = np.sum(second * line, axis=-1, keepdims=True) / length
        if step == iterations:
            break
        # The derivative of the distance by the line, which the motion changes linearly.
        by_line = (second - distance * line * [1, 1, 0] / (length * focal_length**2)) / length
        by_rotation = np.cross(turned, np.cross(by_line, direction[:, None]))
        by_direction = np.cross(turned, by_line)
        jacobian = np.concatenate([by_rotation, by_direction], axis=-1)
        # A long fit starts far from its answer, so it tolerates large errors at first.
        tolerance = max(_NOISE, 20 * 0.4**step if iterations > 5 else 0)
        weighted = (jacobian * seen[..., None] / (1 + (distance / tolerance) ** 2)).swapaxes(1, 2)
        normal_matrix = weighted @ jacobian + np.eye(6)
        # This keeps the direction's length.
        normal_matrix[:, 3:, 3:] += 1e6 * direction[:, :, None] * direction[:, None]
        change = -np.linalg.solve(normal_matrix, weighted @ distance)[..., 0]
        rotation = Rotation.from_rotvec(change[:, :3]).as_matrix() @ rotation
        direction = direction + change[:, 3:]
    cost = np.sum(np.log1p((distance[..., 0] / _NOISE) ** 2), axis=1, where=seen)
    return _Fit(cost, rotation, direction)
