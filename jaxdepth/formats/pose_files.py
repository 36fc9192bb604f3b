"""Read a camera's poses, in each format that docs/rigs.md lists."""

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

_Rows = list[tuple[int, list[float]]]  # each with its line number

_FORMATS = (
    "poses from COLMAP, nerfstudio or EuRoC, or camera-to-world ones: a matrix of 12 or 16 numbers "
    "on a line or in a block, or TUM's time x y z qx qy qz qw"
)
# What is looked for in a folder: one file with all poses, or else a file for each frame.
_LOG_NAMES = (
    *colmap.model_files("images"),
    "transforms.json",
    "groundtruth.txt",
    "data.csv",
    "poses.txt",
)
_FRAME_PATTERNS = ("*.pose.txt", "pose/*.txt", "poses/*.txt", "*[0-9].txt")
_ROUNDING = 0.02  # the error of a rotation that is written with two decimals
_NANOSECONDS = 1e14  # a larger time cannot be in seconds
_OPENGL_AXES = np.diag([1, -1, -1, 1])  # its camera looks along -z, with y up


class PoseLog(NamedTuple):
    """The poses in a file, and what tells which frames they belong to.

    Attributes:
        poses: `world_from_camera`, with NaN where the tracking was lost.
        times: the time of each, in seconds.
        names: the name of each one's image.
        has_scale: false for a reconstruction, whose unit is arbitrary.
        of_body: whether they are the poses of the body that carries the camera.
    """

    poses: Poses
    times: Float[np.ndarray, " n"] | None = None
    names: tuple[str, ...] | None = None
    has_scale: bool = True
    of_body: bool = False


def read_poses(path: Path) -> PoseLog:
    """Read the poses in a file or a folder. Raise if there is none."""
    log = _read_folder(path) if path.is_dir() else _read_file(path)
    if not np.isfinite(log.poses).any():
        raise InputError(f"{path} has no pose. It must hold {_FORMATS}.")
    return log


def _read_folder(folder: Path) -> PoseLog:
    for name in _LOG_NAMES:
        if (folder / name).is_file():
            return _read_file(folder / name)
    files: list[Path] = []
    for pattern in _FRAME_PATTERNS:
        files = files or visible(folder, pattern)
    poses = []
    for file in files:
        _, rows = read_rows(file, _FORMATS)
        poses.append(_pose(_joined(rows), str(file)))
    return PoseLog(np.array(poses), names=tuple(file.name for file in files))


def _read_file(file: Path) -> PoseLog:
    if file.suffix == ".bin" or any(colmap.is_image_line(x) for _, x in read_lines(file)[:10]):
        by_name = colmap.read_images(file)
        return PoseLog(np.array(list(by_name.values())), names=tuple(by_name), has_scale=False)
    if file.suffix.lower() == ".json":
        return _read_nerfstudio(file)

    header, rows = read_rows(file, _FORMATS)
    first_row = rows[0][1] if rows else []
    is_euroc = file.suffix == ".csv" and len(first_row) >= 8 and first_row[0] > _NANOSECONDS
    if is_euroc:  # velocities and biases follow the pose
        rows = [(number, _with_w_last(row[:8])) for number, row in rows]
    else:
        rows = _one_pose_in_each_row(rows)
        if len(header) > 4 and re.match(r"q?_?w", header[4]):
            rows = [(number, _with_w_last(row)) for number, row in rows]
    poses = np.array([_pose(row, f"{file}, line {number}") for number, row in rows])
    if not all(len(row) == 8 for _, row in rows):
        return PoseLog(poses)
    times = np.array([row[0] for _, row in rows])
    return PoseLog(poses, np.where(times > _NANOSECONDS, times / 1e9, times), of_body=is_euroc)


def _with_w_last(row: list[float]) -> list[float]:
    """Reorder `time x y z qw qx qy qz` as TUM has it. A row of another length stays as it is."""
    return [*row[:4], *row[5:], row[4]] if len(row) == 8 else row


def _one_pose_in_each_row(rows: _Rows) -> _Rows:
    """Join matrices that are written as blocks of 3 or 4 lines.

    In Open3D's trajectory logs, a line of three numbers precedes each block.
    """
    lines = [(number, row) for number, row in rows if len(row) != 3]
    if not lines or len(lines[0][1]) != 4:
        return rows
    height = 4 if any(row == [0, 0, 0, 1] for _, row in lines[3::4]) else 3
    matrices = []
    for start in range(0, len(lines), height):
        line_number, _ = lines[start]
        matrices.append((line_number, _joined(lines[start : start + height])))
    return matrices


def _joined(rows: _Rows) -> list[float]:
    return [value for _, row in rows for value in row]


def _read_nerfstudio(file: Path) -> PoseLog:
    matrices = {}
    try:
        for frame in (read_document(file) or {})["frames"]:
            matrices[str(frame["file_path"])] = np.array(frame["transform_matrix"], float)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{file} must list frames, each with file_path and transform_matrix."
        ) from error
    poses = []
    for name, matrix in matrices.items():
        poses.append(_pose(matrix.ravel().tolist(), f"{file}, {name}") @ _OPENGL_AXES)
    return PoseLog(np.array(poses), names=tuple(matrices), has_scale=False)


def _pose(row: list[float], where: str) -> Float[np.ndarray, "4 4"]:
    """Return the pose in a row of TUM's 8 numbers, or of a matrix's 12 or 16."""
    is_lost = not np.isfinite(row).all() or not any(row)  # ScanNet writes -inf for such a frame
    if len(row) in (8, 12, 16) and is_lost:
        return np.full((4, 4), np.nan)
    pose = np.eye(4)
    if len(row) == 8 and abs(np.linalg.norm(row[4:]) - 1) < _ROUNDING:
        pose[:3, :3] = Rotation.from_quat(row[4:]).as_matrix()
        pose[:3, 3] = row[1:4]
        return pose
    is_matrix = len(row) == 12 or (len(row) == 16 and np.allclose(row[12:], [0, 0, 0, 1]))
    if not is_matrix:
        raise InputError(f"{where}: expected {_FORMATS}.")
    pose[:3] = np.reshape(row[:12], (3, 4))
    rotation = pose[:3, :3]
    if np.abs(rotation @ rotation.T - np.eye(3)).max() > _ROUNDING or np.linalg.det(rotation) < 0:
        raise InputError(
            f"{where}: the 3 x 3 block is not a rotation. The order must be "
            "r11 r12 r13 x, r21 r22 r23 y, r31 r32 r33 z, with no scale and no mirror."
        )
    return pose
