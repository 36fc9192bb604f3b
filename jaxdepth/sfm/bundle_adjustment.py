"""Bundle adjustment: solve for the poses of some frames and the depths of points that they share.

Each point belongs to one *host* frame, as a ray and a log inverse depth. It is seen in some
*target* frames. A ray is the x and y at which it crosses z = 1. Each frame also has a scale, which
turns a prior of its depths, such as a network's prediction, into the scene's unit. Hosts have only
targets near them, so the system is banded, and the time is linear in the frames.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

FIXED = 1e12  # the stiffness of an unknown that must not move

# A frame's unknowns are a rotation vector, a translation and the logarithm of its scale.
_UNKNOWNS = 7
_ROTATION = np.s_[0:3]
_TRANSLATION = np.s_[3:6]
POSE = np.s_[0:6]
SCALE = 6


@dataclasses.dataclass
class Host:
    """The points of one frame, and where other frames see them.

    Attributes:
        frame: its index in `Frames`.
        prior: of each point's log inverse depth, before the frame's scale is applied.
        log_inverse_depth: the present estimate, in the scene's unit.
        targets: the indices of the frames that see the points.
        target_rays: the points' rays in each target, with NaN where it does not see them.
        target_priors: each target's own prior at those rays, if there is any.
    """

    frame: int
    rays: Float[np.ndarray, "n 2"]
    prior: Float[np.ndarray, " n"]
    log_inverse_depth: Float[np.ndarray, " n"]
    targets: Int[np.ndarray, " k"]
    target_rays: Float[np.ndarray, "k n 2"]
    target_priors: Float[np.ndarray, "k n"] | None = None


@dataclasses.dataclass
class Frames:
    """The poses and scales to solve for.

    Each unknown has a stiffness, which pulls it toward its initial pose or toward a scale of 1.
    """

    camera_from_world: Float[np.ndarray, "f 4 4"]
    log_scale: Float[np.ndarray, " f"]
    initial_poses: Float[np.ndarray, "f 4 4"]
    stiffness: Float[np.ndarray, "f 7"]

    @classmethod
    def starting_at(cls, camera_from_world: Float[np.ndarray, "f 4 4"]) -> "Frames":
        """Return frames of scale 1, of which the first is fixed and the others are free."""
        count = len(camera_from_world)
        stiffness = np.zeros((count, _UNKNOWNS))
        stiffness[0] = FIXED
        return cls(camera_from_world.copy(), np.zeros(count), camera_from_world.copy(), stiffness)


class _Equations(NamedTuple):
    """One host's normal equations, with its points eliminated.

    A point's step is `-(point_gradient + coupling @ the frames' step)`.
    """

    cost: float
    unknowns: Int[np.ndarray, " m"]  # the indices of its frames' unknowns in the whole system
    matrix: Float[np.ndarray, "m m"]
    gradient: Float[np.ndarray, " m"]
    coupling: Float[np.ndarray, "n m"]
    point_gradient: Float[np.ndarray, " n"]


def adjust(
    frames: Frames, hosts: Sequence[Host], ray_sigmas: Iterable[float], prior_sigma: float
) -> float:
    """Refine the frames and the hosts in place by Gauss-Newton, and return the last round's cost.

    Args:
        frames: the poses and scales.
        hosts: the points.
        ray_sigmas: the expected error of a ray, for each round in turn.
        prior_sigma: the expected error of a prior. Both kinds of error have the Cauchy loss.
    """
    for ray_sigma in ray_sigmas:
        equations = [_linearise(frames, host, ray_sigma, prior_sigma) for host in hosts]
        step = _solve_for_frames(frames, equations)
        for host, part in zip(hosts, equations, strict=True):
            change = part.point_gradient + part.coupling @ step[part.unknowns]
            host.log_inverse_depth = host.log_inverse_depth - np.clip(change, -0.5, 0.5)
        _move_frames(frames, step.reshape(-1, _UNKNOWNS))
    return sum(part.cost for part in equations)


def reprojection_errors(frames: Frames, host: Host) -> Float[np.ndarray, "k n"]:
    """Return how far from its observed ray each point lands in each target."""
    _, points = _points_in_targets(frames, host)
    return np.linalg.norm(points[..., :2] / points[..., 2:] - host.target_rays, axis=-1)


def _solve_for_frames(frames: Frames, equations: Sequence[_Equations]) -> np.ndarray:
    """Add up the hosts' equations in one sparse system, and return the step of all frames."""
    size = frames.stiffness.size
    rows = np.concatenate([np.repeat(part.unknowns, len(part.unknowns)) for part in equations])
    columns = np.concatenate([np.tile(part.unknowns, len(part.unknowns)) for part in equations])
    values = np.concatenate([part.matrix.ravel() for part in equations])
    matrix = sparse.csc_array((values, (rows, columns)), (size, size))
    gradient = (frames.stiffness * _change_since_start(frames)).ravel()
    for part in equations:
        gradient[part.unknowns] += part.gradient
    damping = frames.stiffness.ravel() + 1e-7 * matrix.diagonal() + 1e-3
    return -spsolve(matrix + sparse.diags_array(damping, format="csc"), gradient)


def _move_frames(frames: Frames, step: Float[np.ndarray, "f 7"]) -> None:
    motions = np.tile(np.eye(4), (len(step), 1, 1))
    motions[:, :3, :3] = Rotation.from_rotvec(step[:, _ROTATION]).as_matrix()
    motions[:, :3, 3] = step[:, _TRANSLATION]
    frames.camera_from_world = motions @ frames.camera_from_world
    frames.log_scale = frames.log_scale + step[:, SCALE]


def _change_since_start(frames: Frames) -> Float[np.ndarray, "f 7"]:
    motions = frames.camera_from_world @ np.linalg.inv(frames.initial_poses)
    angles = Rotation.from_matrix(motions[:, :3, :3]).as_rotvec()
    return np.column_stack([angles, motions[:, :3, 3], frames.log_scale])


def _points_in_targets(
    frames: Frames, host: Host
) -> tuple[Float[np.ndarray, "k 4 4"], Float[np.ndarray, "k n 3"]]:
    """Return `target_from_host`, and the points in each target, divided by their host's depth."""
    poses = frames.camera_from_world
    target_from_host = poses[host.targets] @ np.linalg.inv(poses[host.frame])
    points = np.column_stack([host.rays, np.ones(len(host.rays)), np.exp(host.log_inverse_depth)])
    points = points @ target_from_host[:, :3].swapaxes(1, 2)
    points[..., 2] = np.maximum(points[..., 2], 0.05)
    return target_from_host, points


def _linearise(frames: Frames, host: Host, ray_sigma: float, prior_sigma: float) -> _Equations:
    """Return a host's equations around the present estimate.

    Each sighting of a point has three errors: in x, in y, and against the target's prior. Each
    point has one more, against the host's prior.
    """
    target_from_host, points = _points_in_targets(frames, host)
    target_count, point_count, _ = points.shape
    rays = points[..., :2] / points[..., 2:]
    inverse_depth = np.exp(host.log_inverse_depth) / points[..., 2]  # in each target

    errors = np.zeros((target_count, point_count, 3))
    weights = np.zeros_like(errors)
    errors[..., :2] = np.nan_to_num(rays - host.target_rays)
    squares = np.sum(errors**2, axis=-1)
    seen = ~np.isnan(host.target_rays[..., 0])
    weights[..., :2] = (seen / (ray_sigma**2 + squares))[..., None]
    if host.target_priors is not None:
        unscaled = np.log(inverse_depth) + frames.log_scale[host.targets, None]
        errors[..., 2] = np.nan_to_num(unscaled - host.target_priors)
        ray_trust = weights[..., 0] * ray_sigma**2
        weights[..., 2] = ray_trust / (prior_sigma**2 + errors[..., 2] ** 2) / target_count
    prior_error = host.log_inverse_depth + frames.log_scale[host.frame] - host.prior
    prior_weight = 1 / (prior_sigma**2 + prior_error**2)
    cost = np.sum(np.log1p(squares / ray_sigma**2))
    cost += np.sum(np.log1p(prior_error**2 / prior_sigma**2))

    # At first the unknowns are each target's motion from the host and scale, then the host's scale.
    by_target = _jacobian(rays[..., 0], rays[..., 1], inverse_depth)
    translations = target_from_host[:, :3, 3]
    by_point = np.einsum("knri,ki->knr", by_target[..., _TRANSLATION], translations)
    by_point[..., 2] += 1
    weighted = by_target * weights[..., None]
    size = _UNKNOWNS * target_count + 1
    matrix = np.zeros((size, size))
    for k in range(target_count):
        block = np.s_[_UNKNOWNS * k : _UNKNOWNS * (k + 1)]
        flat_jacobian = by_target[k].reshape(-1, _UNKNOWNS)
        matrix[block, block] = weighted[k].reshape(-1, _UNKNOWNS).T @ flat_jacobian
    matrix[-1, -1] = prior_weight.sum()
    gradient = np.append(np.einsum("knri,knr->ki", weighted, errors), prior_weight @ prior_error)

    # Eliminate the points, by the Schur complement.
    target_terms = np.einsum("knri,knr->nki", weighted, by_point).reshape(point_count, -1)
    cross_terms = np.column_stack([target_terms, prior_weight])
    curvature = np.sum(weights * by_point**2, axis=(0, 2)) + prior_weight
    point_gradient = np.sum(weights * by_point * errors, axis=(0, 2)) + prior_weight * prior_error
    point_gradient = point_gradient / curvature
    coupling = cross_terms / curvature[:, None]

    chain = _relative_from_absolute(target_from_host)
    frame_indices = np.append(host.targets, host.frame)
    return _Equations(
        cost=float(cost),
        unknowns=(_UNKNOWNS * frame_indices[:, None] + np.arange(_UNKNOWNS)).ravel(),
        matrix=chain.T @ (matrix - cross_terms.T @ coupling) @ chain,
        gradient=chain.T @ (gradient - cross_terms.T @ point_gradient),
        coupling=coupling @ chain,
        point_gradient=point_gradient,
    )


def _jacobian(
    x: Float[np.ndarray, "k n"],
    y: Float[np.ndarray, "k n"],
    inverse_depth: Float[np.ndarray, "k n"],
) -> Float[np.ndarray, "k n 3 7"]:
    """Return the derivatives of each sighting's three errors by its target's unknowns."""
    nonzero_entries = (
        {0: -x * y, 1: 1 + x * x, 2: -y, 3: inverse_depth, 5: -x * inverse_depth},
        {0: -1 - y * y, 1: x * y, 2: x, 4: inverse_depth, 5: -y * inverse_depth},
        {0: -y, 1: x, 5: -inverse_depth, 6: 1},
    )
    jacobian = np.zeros((*x.shape, 3, _UNKNOWNS))
    for error, entries in enumerate(nonzero_entries):
        for unknown, value in entries.items():
            jacobian[..., error, unknown] = value
    return jacobian


def _relative_from_absolute(
    target_from_host: Float[np.ndarray, "k 4 4"],
) -> Float[np.ndarray, "relative absolute"]:
    """Return the derivatives of the unknowns relative to the host by those of the frames.

    Moving the host moves each target the other way, through the adjoint of its motion.
    """
    host_start = _UNKNOWNS * len(target_from_host)
    chain = np.eye(host_start + 1, host_start + _UNKNOWNS)
    chain[-1, host_start] = 0
    chain[-1, host_start + SCALE] = 1
    for row, motion in zip(range(0, host_start, _UNKNOWNS), target_from_host, strict=True):
        rotation = motion[:3, :3]
        block = chain[row : row + 6, host_start : host_start + 6]
        block[:3, :3] = -rotation
        block[3:, 3:] = -rotation
        block[3:, :3] = -np.cross(motion[:3, 3], rotation.T).T
    return chain
