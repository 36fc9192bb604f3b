"""Poses, in each format that they come in (docs/rigs.md)."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from jaxdepth.formats import colmap
from jaxdepth.formats.documents import read_document
from jaxdepth.formats.listing import visible
from jaxdepth.formats.poses import Poses
from jaxdepth.formats.text import read_lines, read_rows
from jaxdepth.runtime.errors import InputError

_FORMATS = (
    "poses from COLMAP, nerfstudio or EuRoC, or camera-to-world ones: a matrix of 12 or 16 numbers "
    "on a line or in a block, or TUM's time x y z qx qy qz qw"
)
_IN_A_FOLDER = (
    *(f"{at}images.{kind}" for at in ("", "sparse/", "sparse/0/") for kind in ("txt", "bin")),
    *("transforms.json", "groundtruth.txt", "data.csv", "poses.txt"),
)
_ROUNDING = 0.02  # of a rotation that is written with two decimals
_NANOSECONDS = 1e14  # no time in seconds is that large


class PoseLog(NamedTuple):
    poses: Poses
    times: Float[np.ndarray, " n"] | None = None  # in seconds
    names: tuple[str, ...] | None = None  # of the frames' files
    has_scale: bool = True
    of_body: bool = False  # and so not yet the camera's


def read_poses(path: Path) -> PoseLog:
    log = _read_folder(path) if path.is_dir() else _read_file(path)
    if not np.isfinite(log.poses).any():
        raise InputError(f"{path} has no pose. It must hold {_FORMATS}.")
    return log


def _read_folder(folder: Path) -> PoseLog:
    if whole := next((folder / name for name in _IN_A_FOLDER if (folder / name).is_file()), None):
        return _read_file(whole)
    patterns = ("*.pose.txt", "pose/*.txt", "poses/*.txt", "*[0-9].txt")
    files = next(filter(None, (visible(folder, pattern) for pattern in patterns)), [])
    poses = [_pose([x for _, row in read_rows(f, _FORMATS)[1] for x in row], f"{f}") for f in files]
    return PoseLog(np.array(poses), names=tuple(file.name for file in files))


def _read_file(file: Path) -> PoseLog:
    if file.suffix == ".bin" or any(colmap.is_image_line(x) for _, x in read_lines(file)[:10]):
        named = colmap.read_images(file)
        return PoseLog(np.array([*named.values()]), names=tuple(named), has_scale=False)
    if file.suffix.lower() == ".json":
        return _read_nerfstudio(file)
    header, rows = read_rows(file, _FORMATS)
    if rows and len(rows[0][1]) >= 8 and rows[0][1][0] > _NANOSECONDS and file.suffix == ".csv":
        poses = [_pose([*row[:4], *row[5:8], row[4]], f"{file}, line {n}") for n, row in rows]
        times = np.array([row[0] for _, row in rows]) / 1e9
        return PoseLog(np.array(poses), times, of_body=True)
    if (blocks := [(n, row) for n, row in rows if len(row) != 3]) and len(blocks[0][1]) == 4:
        height = 4 if any(row == [0, 0, 0, 1] for _, row in blocks[3::4]) else 3
        parts = (blocks[start : start + height] for start in range(0, len(blocks), height))
        rows = [(part[0][0], [x for _, row in part for x in row]) for part in parts]
    if re.match(r"q?_?w", "".join(header[4:5])):  # the header puts w first
        rows = [(n, [*row[:4], *row[5:], row[4]] if len(row) == 8 else row) for n, row in rows]
    poses = [_pose(row, f"{file}, line {number}") for number, row in rows]
    if not all(len(row) == 8 for _, row in rows):
        return PoseLog(np.array(poses))
    times = np.array([row[0] for _, row in rows])
    return PoseLog(np.array(poses), np.where(times > _NANOSECONDS, times / 1e9, times))


def _read_nerfstudio(file: Path) -> PoseLog:
    """Its cameras look along -z, with y up."""
    try:
        frames = {
            str(f["file_path"]): f["transform_matrix"]
            for f in (read_document(file) or {})["frames"]
        }
        rows = {name: np.array(each, float).ravel().tolist() for name, each in frames.items()}
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{file} must list frames, each with file_path and transform_matrix."
        ) from error
    poses = [_pose(row, f"{file}, {name}") @ np.diag([1, -1, -1, 1]) for name, row in rows.items()]
    return PoseLog(np.array(poses), names=tuple(rows), has_scale=False)


def _pose(row: list[float], where: str) -> Float[np.ndarray, "4 4"]:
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
                f"{where}: the 3 x 3 block is not a rotation. The order must be "
                "r11 r12 r13 x, r21 r22 r23 y, r31 r32 r33 z, with no scale and no mirror."
            )
    else:
        raise InputError(f"{where}: expected {_FORMATS}.")
    return pose
