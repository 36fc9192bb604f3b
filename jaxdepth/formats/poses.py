"""Check whether poses describe the motion that the frames show, and find their axes."""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

Poses = Float[np.ndarray, "n 4 4"]  # world_from_camera; NaN for a lost frame
Rotation = Float[np.ndarray, "3 3"]
_TOLERANCE = 0.25  # the largest error of the tracked corners, as a fraction of their flow


def inverted(poses: Poses) -> Poses:
    """Return the inverse of each rigid transform."""
    result = poses.copy()
    result[:, :3, :3] = poses[:, :3, :3].swapaxes(1, 2)
    result[:, :3, 3:] = -result[:, :3, :3] @ poses[:, :3, 3:]
    return result


def judge_poses(
    earlier: Poses, later: Poses, rays: Float[np.ndarray, "f n 2 points 2"], noise: float
) -> tuple[str, Rotation]:
    """Compare the poses of `n` pairs of frames with the corners that were tracked between them.

    Args:
        earlier: the pose of each pair's first frame.
        later: the pose of its second frame.
        rays: the corners' rays in both frames, under each of `f` possible focal lengths.
        noise: the error in a ray that is always tolerated.

    Returns:
        "right", "inverted" if the poses are right once they are inverted, or "wrong". Also the
        rotation from their camera's axes, which may be OpenGL's or a robot's, to ours.
    """
    flow = np.nanmedian(np.linalg.norm(rays[:, :, 1] - rays[:, :, 0], axis=-1), axis=(1, 2))
    tolerance = np.maximum(_TOLERANCE * flow, noise)

    def best_fit(motions: Poses, conventions: Sequence[Rotation]) -> tuple[float, Rotation]:
        """Return the least error, as a multiple of the tolerance, and the axes that give it."""
        errors = [np.min(_epipolar_error(motions, axes, rays) / tolerance) for axes in conventions]
        best = int(np.argmin(errors))
        return errors[best], conventions[best]

    for conventions in ([np.eye(3)], _axis_conventions()):
        # Where the camera hardly turns, both directions fit, and both give the same distances.
        error, axes = best_fit(inverted(later) @ earlier, conventions)
        if error <= 1:
            return "right", axes
        error, axes = best_fit(later @ inverted(earlier), conventions)
        if error <= 1:
            return "inverted", axes
    return "wrong", np.eye(3)


def _axis_conventions() -> list[Rotation]:
    """Return the 24 rotations that take each axis to an axis."""
    rotations = []
    for signs in itertools.product((1, -1), repeat=3):
        for order in itertools.permutations(range(3)):
            matrix = np.diag(signs)[list(order)]
            if np.linalg.det(matrix) > 0:
                rotations.append(matrix)
    return rotations


def _epipolar_error(
    later_from_earlier: Poses, axes: Rotation, rays: Float[np.ndarray, "f n 2 points 2"]
) -> Float[np.ndarray, " f"]:
    """Return the median distance of a corner from where any positive depth could put it."""
    rotation = axes @ later_from_earlier[:, :3, :3] @ axes.T
    translation = (later_from_earlier[:, :3, 3] @ axes.T)[:, None]
    rotated = rays[:, :, 0] @ rotation[:, :, :2].swapaxes(1, 2) + rotation[:, None, :, 2]
    at_infinity = rotated[..., :2] / np.maximum(rotated[..., 2:], 1e-6)
    # The direction in which a point moves from there as it comes nearer.
    direction = translation[..., :2] - at_infinity * translation[..., 2:]
    direction /= np.linalg.norm(direction, axis=-1, keepdims=True) + 1e-12
    offset = rays[:, :, 1] - at_infinity
    parallax = np.maximum(np.sum(offset * direction, axis=-1, keepdims=True), 0)
    return np.nanmedian(np.linalg.norm(offset - parallax * direction, axis=-1), axis=(1, 2))
