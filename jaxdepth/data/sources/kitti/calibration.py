"""A recording day's calibration, and lidar scans projected with it."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxdepth.formats.cameras import Camera
from jaxdepth.formats.sizes import Size
from jaxdepth.formats.text import read_lines
from jaxdepth.runtime.errors import InputError


def _read(file: Path, key: str, shape: tuple[int, ...]) -> Float[np.ndarray, "..."]:
    if not file.is_file():
        day = file.parent.name
        raise InputError(f"No calibration: {file} is missing. Unpack KITTI's {day}_calib.zip.")
    for _, line in read_lines(file):
        name, _, text = line.partition(":")
        if name.strip() == key:
            try:
                return np.asarray_chkfinite(text.split(), float).reshape(shape)
            except ValueError:
                break
    raise InputError(f"The calibration {file} needs a line '{key}:' with {np.prod(shape)} numbers.")


def _rectified(day: Path, camera: int) -> tuple[Float[np.ndarray, "3 4"], Size]:
    file = day / "calib_cam_to_cam.txt"
    width, height = _read(file, f"S_rect_0{camera}", (2,))
    return _read(file, f"P_rect_0{camera}", (3, 4)), (int(height), int(width))


def recorded_camera(day: Path, camera: int) -> Camera:
    projection, recorded = _rectified(day, camera)
    return Camera(projection[:, :3], recorded, "given")


def camera_matrix(day: Path, camera: int, size: Size) -> Float[np.ndarray, "3 3"]:
    """The camera for whole frames resized to `size`, whatever size they are stored at."""
    return recorded_camera(day, camera).at(size)


def camera_in_imu(day: Path, camera: int) -> Float[np.ndarray, "3"]:
    """A camera's place, in the axes of the navigation unit."""
    projection, cameras = _rectified(day, camera)[0], day / "calib_cam_to_cam.txt"
    place = _read(cameras, "R_rect_00", (3, 3)).T @ -np.linalg.solve(
        projection[:, :3], projection[:, 3]
    )
    for file in (day / "calib_velo_to_cam.txt", day / "calib_imu_to_velo.txt"):
        place = _read(file, "R", (3, 3)).T @ (place - _read(file, "T", (3,)))
    return place


class LidarProjection:
    """Turns scans into depth maps of the recorded size, as the Eigen protocol does."""

    def __init__(self, day: Path, camera: int) -> None:
        projection, self.size = _rectified(day, camera)
        rectify, camera_from_lidar = np.eye(4), np.eye(4)
        rectify[:3, :3] = _read(day / "calib_cam_to_cam.txt", "R_rect_00", (3, 3))
        camera_from_lidar[:3, :3] = _read(day / "calib_velo_to_cam.txt", "R", (3, 3))
        camera_from_lidar[:3, 3] = _read(day / "calib_velo_to_cam.txt", "T", (3,))
        self.matrix = projection @ rectify @ camera_from_lidar

    def __call__(self, scan: Path) -> Float[np.ndarray, "h w"]:
        check_scan(scan)
        points = np.frombuffer(scan.read_bytes(), "<f4").reshape(-1, 4)[:, :3]
        points = points[points[:, 0] >= 0]
        u, v, w = self.matrix[:, :3] @ points.T + self.matrix[:, 3:]
        # Published scores rest on two quirks, kept here: pixels are shifted by one, as in MATLAB,
        # and the depth is the lidar's forward distance, about 27 cm more than the camera's.
        row, column = np.round(v / w) - 1, np.round(u / w) - 1
        seen = (row >= 0) & (row < self.size[0]) & (column >= 0) & (column < self.size[1])
        depth = np.full(self.size, np.inf, np.float32)
        np.minimum.at(depth, (row[seen].astype(int), column[seen].astype(int)), points[seen, 0])
        return np.where(np.isinf(depth), np.float32(0), depth)


def check_scan(scan: Path) -> None:
    """Raises unless the file holds whole points of four floats."""
    if not scan.is_file():
        raise InputError(f"The lidar scan {scan} is missing. Labels come from the scans.")
    size = scan.stat().st_size
    if size == 0 or size % 16:
        raise InputError(f"The lidar scan {scan} is truncated. Unpack its drive again.")
