"""A pose file, and whether it describes the motion that the frames show."""

import itertools
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from jaxdepth.data.text import read_rows
from jaxdepth.system.errors import InputError

Poses = Float[np.ndarray, "n 4 4"]  # world_from_camera; NaN for a lost frame

_FORMATS = (
    "a camera-to-world pose on one line for each frame: 12 or 16 numbers, a matrix row after row, "
    "or 8 numbers, TUM's time x y z qx qy qz qw. No other format is read"
)
_ROUNDING = 0.02  # of a rotation that is written with two decimals
_MISS = 0.25  # the most that corners may miss by, as a share of their flow


def read_poses(file: Path) -> Poses:
    poses = []
    for number, row in read_rows(file, _FORMATS)[1]:
        pose = np.eye(4)
        if len(row) in (8, 12, 16) and not (np.isfinite(row).all() and any(row)):
            pose[:] = np.nan  # as ScanNet marks a frame whose tracking was lost
        elif len(row) == 8 and abs(np.linalg.norm(row[4:]) - 1) < _ROUNDING:
            pose[:3, :3], pose[:3, 3] = Rotation.from_quat(row[4:]).as_matrix(), row[1:4]
        elif len(row) in (12, 16) and np.allclose(row[12:] or pose[3], pose[3]):
            pose[:3] = np.reshape(row[:12], (3, 4))
            turn = pose[:3, :3]
            if np.abs(turn @ turn.T - np.eye(3)).max() > _ROUNDING or np.linalg.det(turn) < 0:
                raise InputError(
                    f"{file}, line {number}: the 3 x 3 block is not a rotation. The order must be "
                    "r11 r12 r13 x, r21 r22 r23 y, r31 r32 r33 z, with no scale and no mirror."
                )
        else:
            raise InputError(f"{file}, line {number}: expected {_FORMATS}.")
        poses.append(pose)
    if not np.isfinite(poses).any():
        raise InputError(f"{file} has no pose. It must hold {_FORMATS}.")
    return np.array(poses)


def inverted(poses: Poses) -> Poses:
    result = poses.copy()
    result[:, :3, :3] = poses[:, :3, :3].swapaxes(1, 2)
    result[:, :3, 3:] = -result[:, :3, :3] @ poses[:, :3, 3:]
    return result


def judge_poses(
    earlier: Poses, later: Poses, rays: Float[np.ndarray, "f n 2 points 2"], noise: float
) -> str:
    """Whether the poses are "right", right once "inverted", or "wrong".

    `rays` are those of the corners in both frames, under each focal length that may be the true
    one. Only distances are used later, so the camera's axes may be any: OpenGL's, or a robot's.
    """
    flow = np.nanmedian(np.linalg.norm(rays[:, :, 1] - rays[:, :, 0], axis=-1), axis=(1, 2))
    allowed = np.maximum(_MISS * flow, noise)
    motions = {"right": inverted(later) @ earlier, "inverted": later @ inverted(earlier)}

    def best(conventions: list[np.ndarray]) -> str | None:
        misses = {
            verdict: min(np.min(_miss(motion, axes, rays) / allowed) for axes in conventions)
            for verdict, motion in motions.items()
        }
        # Where the camera hardly turns, both fit, and both give the same distances.
        verdict = "inverted" if misses["right"] > max(1, misses["inverted"]) else "right"
        return verdict if misses[verdict] <= 1 else None

    signs, orders = itertools.product((1, -1), repeat=3), itertools.permutations(range(3))
    swaps = (np.diag(sign)[list(order)] for sign, order in itertools.product(signs, orders))
    return best([np.eye(3)]) or best([m for m in swaps if np.linalg.det(m) > 0]) or "wrong"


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
