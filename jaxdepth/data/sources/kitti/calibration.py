"""The calibration of one recording day, and lidar scans projected with it."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxdepth.formats.cameras import Camera
from jaxdepth.formats.sizes import Size
from jaxdepth.formats.text import read_lines
from jaxdepth.runtime.errors import InputError

CAMERAS_FILE = "calib_cam_to_cam.txt"
_LIDAR_FILE = "calib_velo_to_cam.txt"
_IMU_FILE = "calib_imu_to_velo.txt"


def recorded_camera(day: Path, camera: int) -> Camera:
    """Return a rectified camera, at the size that its frames were recorded at."""
    projection, size = _rectified(day, camera)
    return Camera(projection[:, :3], size, "given")


def camera_in_imu(day: Path, camera: int) -> Float[np.ndarray, "3"]:
    """Return a camera's position in the axes of the navigation unit."""
    projection, _ = _rectified(day, camera)
    in_rectified = -np.linalg.solve(projection[:, :3], projection[:, 3])
    position = _read_array(day / CAMERAS_FILE, "R_rect_00", (3, 3)).T @ in_rectified
    for file in (day / _LIDAR_FILE, day / _IMU_FILE):
        position = _read_array(file, "R", (3, 3)).T @ (position - _read_array(file, "T", (3,)))
    return position


class LidarProjection:
    """Turns scans into depth maps of the recorded size, as the Eigen protocol does."""

    def __init__(self, day: Path, camera: int) -> None:
        projection, self.size = _rectified(day, camera)
        rectify = np.eye(4)
        rectify[:3, :3] = _read_array(day / CAMERAS_FILE, "R_rect_00", (3, 3))
        camera_from_lidar = np.eye(4)
        camera_from_lidar[:3, :3] = _read_array(day / _LIDAR_FILE, "R", (3, 3))
        camera_from_lidar[:3, 3] = _read_array(day / _LIDAR_FILE, "T", (3,))
        self.matrix = projection @ rectify @ camera_from_lidar

    def __call__(self, scan: Path) -> Float[np.ndarray, "h w"]:
        """Return the depth of the nearest point in each pixel, and 0 where there is none."""
        check_scan(scan)
        points = np.frombuffer(scan.read_bytes(), "<f4").reshape(-1, 4)[:, :3]
        points = points[points[:, 0] >= 0]
        u, v, w = self.matrix[:, :3] @ points.T + self.matrix[:, 3:]
        # Published scores rest on two quirks, kept here: pixels are shifted by one, as in MATLAB,
        # and the depth is the lidar's forward distance, about 27 cm more than the camera's.
        row = np.round(v / w) - 1
        column = np.round(u / w) - 1
        seen = (row >= 0) & (row < self.size[0]) & (column >= 0) & (column < self.size[1])
        depth = np.full(self.size, np.inf, np.float32)
        np.minimum.at(depth, (row[seen].astype(int), column[seen].astype(int)), points[seen, 0])
        return np.where(np.isinf(depth), np.float32(0), depth)


def check_scan(scan: Path) -> None:
    """Raise unless the file holds whole points of four floats."""
    if not scan.is_file():
        raise InputError(f"The lidar scan {scan} is missing. Labels come from the scans.")
    size = scan.stat().st_size
    if size == 0 or size % 16:
        raise InputError(f"The lidar scan {scan} is truncated. Unpack its drive again.")


def _rectified(day: Path, camera: int) -> tuple[Float[np.ndarray, "3 4"], Size]:
    """Return a rectified camera's projection matrix and the size of its frames."""
    file = day / CAMERAS_FILE
    width, height = _read_array(file, f"S_rect_0{camera}", (2,))
    return _read_array(file, f"P_rect_0{camera}", (3, 4)), (int(height), int(width))


def _read_array(file: Path, key: str, shape: tuple[int, ...]) -> Float[np.ndarray, "..."]:
    """Read the numbers on the line `KEY: ...` of a calibration file."""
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
