"""Bundle adjustment: the poses of some frames, and the depths of points that they share.

Each point belongs to one host frame, as a ray and a log inverse depth. A frame also has a scale,
which turns a guess of its depths into the scene's. Hosts see only frames near them, so the system
is banded, and the time is linear in the frames.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

FIXED = 1e12  # the stiffness of what must not move
_SIZE = 7  # unknowns of a frame: a rotation, a translation and the scale


@dataclasses.dataclass
class Host:
    """Rays cross z = 1, and nearness is the logarithm of inverse depth."""

    frame: int
    rays: Float[np.ndarray, "n 2"]
    guess: Float[np.ndarray, " n"]  # of the nearness, before the frame's scale
    nearness: Float[np.ndarray, " n"]
    targets: Int[np.ndarray, " k"]
    ends: Float[np.ndarray, "k n 2"]  # the rays in each target; NaN where it is not seen
    guesses_there: Float[np.ndarray, "k n"] | None = None


@dataclasses.dataclass
class Frames:
    """Each is pulled toward its anchor and toward a scale of 1, with its own `stiffness`."""

    camera_from_world: Float[np.ndarray, "f 4 4"]
    log_scale: Float[np.ndarray, " f"]
    anchors: Float[np.ndarray, "f 4 4"]
    stiffness: Float[np.ndarray, "f 7"]

    @classmethod
    def at(cls, poses: Float[np.ndarray, "f 4 4"], held: Sequence[int] = (0,)) -> "Frames":
        stiffness = np.zeros((len(poses), _SIZE))
        stiffness[list(held)] = FIXED
        return cls(poses.copy(), np.zeros(len(poses)), poses.copy(), stiffness)


class _Linear(NamedTuple):
    """One host's normal equations, with its points eliminated."""

    cost: float
    places: Int[np.ndarray, " m"]  # of its frames' unknowns
    matrix: Float[np.ndarray, "m m"]
    vector: Float[np.ndarray, " m"]
    coupling: Float[np.ndarray, "n m"]  # a point's step is -(own + coupling @ the frames' step)
    own: Float[np.ndarray, " n"]


def adjust(frames: Frames, hosts: Sequence[Host], noises: Iterable[float], doubt: float) -> float:
    """Gauss-Newton in place, one round for each of `noises`: the rays' error. Returns the cost.

    `doubt` is the error of the guesses. Both kinds of error have Cauchy's loss.
    """
    size = frames.stiffness.size
    for noise in noises:
        parts = [_linearised(frames, host, noise, doubt) for host in hosts]
        rows = np.concatenate([np.repeat(p.places, len(p.places)) for p in parts])
        columns = np.concatenate([np.tile(p.places, len(p.places)) for p in parts])
        values = np.concatenate([p.matrix.ravel() for p in parts])
        matrix = sparse.csc_array((values, (rows, columns)), (size, size))
        vector = (frames.stiffness * _from_anchors(frames)).ravel()
        for part in parts:
            vector[part.places] += part.vector
        damping = frames.stiffness.ravel() + 1e-7 * matrix.diagonal() + 1e-3
        step = -spsolve(matrix + sparse.diags_array(damping, format="csc"), vector)
        for host, part in zip(hosts, parts, strict=True):
            change = np.clip(part.own + part.coupling @ step[part.places], -0.5, 0.5)
            host.nearness = host.nearness - change
        step, moves = step.reshape(-1, _SIZE), np.tile(np.eye(4), (size // _SIZE, 1, 1))
        moves[:, :3, :3], moves[:, :3, 3] = (
            Rotation.from_rotvec(step[:, :3]).as_matrix(),
            step[:, 3:6],
        )
        frames.camera_from_world = moves @ frames.camera_from_world
        frames.log_scale = frames.log_scale + step[:, 6]
    return sum(part.cost for part in parts)


def misses(frames: Frames, host: Host) -> Float[np.ndarray, "k n"]:
    """How far from its ray each point lands in each target."""
    points = _carried(frames, host)[1]
    return np.linalg.norm(points[..., :2] / points[..., 2:] - host.ends, axis=-1)


def _from_anchors(frames: Frames) -> Float[np.ndarray, "f 7"]:
    moved = frames.camera_from_world @ np.linalg.inv(frames.anchors)
    turns = Rotation.from_matrix(moved[:, :3, :3]).as_rotvec()
    return np.column_stack([turns, moved[:, :3, 3], frames.log_scale])


def _carried(
    frames: Frames, host: Host
) -> tuple[Float[np.ndarray, "k 4 4"], Float[np.ndarray, "k n 3"]]:
    """`target_from_host`, and the points there, over their depth in the host."""
    poses = frames.camera_from_world
    motions = poses[host.targets] @ np.linalg.inv(poses[host.frame])
    points = np.column_stack([host.rays, np.ones(len(host.rays)), np.exp(host.nearness)])
    points = points @ motions[:, :3].swapaxes(1, 2)
    points[..., 2] = np.maximum(points[..., 2], 0.05)
    return motions, points


def _linearised(frames: Frames, host: Host, noise: float, doubt: float) -> _Linear:
    (motions, points), (count, n, _) = _carried(frames, host), host.ends.shape
    z, seen = points[..., 2], ~np.isnan(host.ends[..., 0])
    x, y, near = points[..., 0] / z, points[..., 1] / z, np.exp(host.nearness) / z
    # Three errors for each sighting: across, down, and of the nearness against the target's guess.
    errors, slopes = np.zeros((count, n, 3)), np.zeros((count, n, 3, _SIZE))
    errors[..., :2] = np.nan_to_num(np.stack([x, y], axis=-1) - host.ends)
    entries = (
        {0: -x * y, 1: 1 + x * x, 2: -y, 3: near, 5: -x * near},
        {0: -1 - y * y, 1: x * y, 2: x, 4: near, 5: -y * near},
        {0: -y, 1: x, 5: -near, 6: 1},
    )
    for row, columns in enumerate(entries):
        for column, value in columns.items():
            slopes[..., row, column] = value
    by_point = np.einsum("knri,ki->knr", slopes[..., 3:6], motions[:, :3, 3]) + np.array([0, 0, 1])
    squares, weights = np.sum(errors**2, axis=-1), np.zeros((count, n, 3))
    weights[..., :2] = (seen / (noise**2 + squares))[..., None]
    cost = np.sum(np.log1p(squares / noise**2))
    if host.guesses_there is not None:
        there = np.log(near) + frames.log_scale[host.targets, None] - host.guesses_there
        errors[..., 2] = np.nan_to_num(there)
        weights[..., 2] = weights[..., 0] * noise**2 / (doubt**2 + errors[..., 2] ** 2) / count
    error = host.nearness + frames.log_scale[host.frame] - host.guess
    weight = 1 / (doubt**2 + error**2)

    # The unknowns are each target's motion and scale, and last the host's scale.
    weighted, matrix = slopes * weights[..., None], np.zeros((_SIZE * count + 1,) * 2)
    for k in range(count):
        block = np.s_[_SIZE * k : _SIZE * (k + 1)]
        matrix[block, block] = weighted[k].reshape(-1, _SIZE).T @ slopes[k].reshape(-1, _SIZE)
    matrix[-1, -1] = weight.sum()
    vector = np.append(np.einsum("knri,knr->ki", weighted, errors), weight @ error)
    shared = np.column_stack(
        [np.einsum("knri,knr->nki", weighted, by_point).reshape(n, -1), weight]
    )
    firmness = np.sum(weights * by_point**2, axis=(0, 2)) + weight
    own = (np.sum(weights * by_point * errors, axis=(0, 2)) + weight * error) / firmness
    coupling, chain = shared / firmness[:, None], _relative_from_absolute(motions)
    return _Linear(
        float(cost + np.sum(np.log1p(error**2 / doubt**2))),
        (_SIZE * np.append(host.targets, host.frame)[:, None] + np.arange(_SIZE)).ravel(),
        chain.T @ (matrix - shared.T @ coupling) @ chain,
        chain.T @ (vector - shared.T @ own),
        coupling @ chain,
        own,
    )


def _relative_from_absolute(motions: Float[np.ndarray, "k 4 4"]) -> Float[np.ndarray, "_ _"]:
    """Moving the host moves each target the other way, through the adjoint of its motion."""
    size = _SIZE * len(motions)
    chain = np.eye(size + 1, size + _SIZE)
    chain[size, size], chain[size, -1] = 0, 1
    for row, motion in zip(range(0, size, _SIZE), motions, strict=True):
        block, turn = chain[row : row + 6, size : size + 6], motion[:3, :3]
        block[:3, :3] = block[3:, 3:] = -turn
        block[3:, :3] = -np.cross(motion[:3, 3], turn.T).T
    return chain
