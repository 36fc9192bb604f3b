"""A video's focal length, learned from its tracks.

Under the right focal length, some rigid motion puts every tracked point of a pair of frames on its
epipolar line. So each candidate gets the best motions that it allows, and the least error wins.
The pixels are taken as square, and the principal point as the centre.
"""

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from jaxdepth.formats.sizes import Size
from jaxdepth.sfm.tracking import exists

_PAIRS = 150  # at most so many are used
_FOCALS = np.geomspace(0.25, 2.5, 19)  # over the longer side: 127 to 23 degrees across it
_NOISE = 0.3  # pixels
_CLEAR = 1.05  # how much worse a focal length must fit that is three candidates off, or 47%


def learn_focal(pairs: Float[np.ndarray, "m 2 n 2"], size: Size) -> float | None:
    """In the tracks' pixels. None if they do not tell, as when the camera never turns."""
    pairs = pairs[exists(pairs).all(axis=1).sum(axis=1) >= 40]
    if len(pairs) < 8:
        return None
    pairs = pairs[np.linspace(0, len(pairs) - 1, min(len(pairs), _PAIRS)).astype(int)]
    centred = pairs - (np.array(size[::-1]) - 1) / 2
    costs = _costs(centred, _FOCALS * max(size)).sum(axis=1)
    best = int(costs.argmin())
    sides = costs[np.clip([best - 3, best + 3], 0, len(costs) - 1)]
    if not sides.min() > _CLEAR * costs[best] + len(pairs):
        return None
    before, at, after = costs[best - 1 : best + 2]  # the answer is the foot of their parabola
    offset = (before - after) / (2 * (before + after - 2 * at))
    return float(_FOCALS[best] * (_FOCALS[1] / _FOCALS[0]) ** offset * max(size))


def _costs(
    pairs: Float[np.ndarray, "m 2 n 2"], focals: Float[np.ndarray, " f"]
) -> Float[np.ndarray, "f m"]:
    """Each candidate starts from its neighbour's motions, going outward from the middle one."""
    count, middle = len(pairs), len(focals) // 2
    still = np.tile(np.eye(3), (count, 1, 1))
    starts = [_fit(pairs, focals[middle], still, np.tile(t, (count, 1)), 12) for t in np.eye(3)]
    best = np.argmin([cost for cost, _, _ in starts], axis=0), np.arange(count)
    fits = {middle: tuple(np.stack(part)[best] for part in zip(*starts, strict=True))}
    for index in (*range(middle + 1, len(focals)), *reversed(range(middle))):
        last = index - 1 if index > middle else index + 1
        _, rotation, direction = fits[last]
        change = np.array([focals[last] / focals[index]] * 2 + [1])
        turn = Rotation.from_rotvec(Rotation.from_matrix(rotation).as_rotvec() * change)
        fits[index] = _fit(pairs, focals[index], turn.as_matrix(), direction * change, 5)
    return np.stack([fits[index][0] for index in range(len(focals))])


def _fit(
    pairs: Float[np.ndarray, "m 2 n 2"],
    focal: float,
    rotation: Float[np.ndarray, "m 3 3"],
    direction: Float[np.ndarray, "m 3"],
    iterations: int,
) -> tuple[np.ndarray, ...]:
    """Gauss-Newton on the distances to the epipolar lines. Returns each pair's cost and motion."""
    seen = exists(pairs[:, 0]) & exists(pairs[:, 1])
    rays = np.concatenate([np.nan_to_num(pairs) / focal, np.ones((*pairs.shape[:3], 1))], axis=-1)
    first, second = rays[:, 0], rays[:, 1]
    for step in range(iterations + 1):
        direction = direction / np.linalg.norm(direction, axis=1, keepdims=True)
        turned, t = first @ rotation.swapaxes(1, 2), direction[:, None]
        line = np.cross(t, turned)
        length = np.sqrt(np.sum(line[..., :2] ** 2, axis=-1, keepdims=True) + 1e-4) / focal
        distance = np.sum(second * line, axis=-1, keepdims=True) / length
        if step == iterations:
            break
        # The derivative of the distance by the line, which the motion changes linearly.
        by_line = (second - distance * line * [1, 1, 0] / (length * focal**2)) / length
        other = np.cross(by_line, t)
        slope = np.concatenate([np.cross(turned, other), np.cross(turned, by_line)], axis=-1)
        tolerance = max(_NOISE, 20 * 0.4**step if iterations > 5 else 0)
        weighted = (slope * seen[..., None] / (1 + (distance / tolerance) ** 2)).swapaxes(1, 2)
        normal = weighted @ slope + np.eye(6)
        normal[:, 3:, 3:] += 1e6 * direction[:, :, None] * direction[:, None]  # keeps its length
        change = -np.linalg.solve(normal, weighted @ distance)[..., 0]
        rotation = Rotation.from_rotvec(change[:, :3]).as_matrix() @ rotation
        direction = direction + change[:, 3:]
    cost = np.sum(np.log1p((distance[..., 0] / _NOISE) ** 2), axis=1, where=seen)
    return cost, rotation, direction
