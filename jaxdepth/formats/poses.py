"""Whether poses describe the motion that the frames show, and in which axes."""

import itertools

import numpy as np
from jaxtyping import Float

Poses = Float[np.ndarray, "n 4 4"]  # world_from_camera; NaN for a lost frame
_MISS = 0.25  # the most that corners may miss by, as a share of their flow


def inverted(poses: Poses) -> Poses:
    result = poses.copy()
    result[:, :3, :3] = poses[:, :3, :3].swapaxes(1, 2)
    result[:, :3, 3:] = -result[:, :3, :3] @ poses[:, :3, 3:]
    return result


def judge_poses(
    earlier: Poses, later: Poses, rays: Float[np.ndarray, "f n 2 points 2"], noise: float
) -> tuple[str, Float[np.ndarray, "3 3"]]:
    """Whether they are "right", right once "inverted", or "wrong", and the turn to our axes.

    `rays` are those of the corners in both frames, under each focal length that may be the true
    one. The camera's axes may be any: OpenGL's, or a robot's.
    """
    flow = np.nanmedian(np.linalg.norm(rays[:, :, 1] - rays[:, :, 0], axis=-1), axis=(1, 2))
    allowed = np.maximum(_MISS * flow, noise)
    motions = {"right": inverted(later) @ earlier, "inverted": later @ inverted(earlier)}

    def best(conventions: list[np.ndarray]) -> tuple[str, np.ndarray] | None:
        misses = {
            verdict: [np.min(_miss(motion, axes, rays) / allowed) for axes in conventions]
            for verdict, motion in motions.items()
        }
        # Where the camera hardly turns, both fit, and both give the same distances.
        wrong = min(misses["right"]) > max(1, min(misses["inverted"]))
        least = int(np.argmin(misses[verdict := "inverted" if wrong else "right"]))
        return (verdict, conventions[least]) if misses[verdict][least] <= 1 else None

    signs, orders = itertools.product((1, -1), repeat=3), itertools.permutations(range(3))
    swaps = (np.diag(sign)[list(order)] for sign, order in itertools.product(signs, orders))
    turns = [each for each in swaps if np.linalg.det(each) > 0]
    return best([np.eye(3)]) or best(turns) or ("wrong", np.eye(3))


def _miss(
    later_from_earlier: Poses,
    axes: Float[np.ndarray, "3 3"],
    rays: Float[np.ndarray, "f n 2 points 2"],
) -> Float[np.ndarray, " f"]:
    """How far the median corner lands from where any depth in front of the camera could put it."""
    rotation = axes @ later_from_earlier[:, :3, :3] @ axes.T
    shift = (later_from_earlier[:, :3, 3] @ axes.T)[:, None]
    turned = rays[:, :, 0] @ rotation[:, :, :2].swapaxes(1, 2) + rotation[:, None, :, 2]
    far = turned[..., :2] / np.maximum(turned[..., 2:], 1e-6)  # where a point at infinity lands
    nearer = shift[..., :2] - far * shift[..., 2:]  # the way that it moves as it comes nearer
    nearer /= np.linalg.norm(nearer, axis=-1, keepdims=True) + 1e-12
    offset = rays[:, :, 1] - far
    offset -= nearer * np.maximum(np.sum(offset * nearer, axis=-1, keepdims=True), 0)
    return np.nanmedian(np.linalg.norm(offset, axis=-1), axis=(1, 2))
