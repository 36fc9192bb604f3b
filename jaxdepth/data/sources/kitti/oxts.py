"""How far a drive's camera moved between frames, from its navigation data."""

from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from jaxdepth.formats.text import read_rows
from jaxdepth.runtime.errors import InputError

_EARTH_RADIUS = 6_378_137  # metres
_FIELDS = "latitude, longitude, altitude, roll, pitch, yaw and more"


def oxts_file(drive: Path, number: int) -> Path:
    """Return the file of one frame's navigation data."""
    return drive / "oxts" / "data" / f"{number:010d}.txt"


def travel(
    drive: Path, number: int, camera_in_imu: Float[np.ndarray, "3"]
) -> Float[np.ndarray, "2"]:
    """Return the metres to the previous and to the next frame, or zeros if a file is missing."""
    files = [oxts_file(drive, number + offset) for offset in (-1, 0, 1)]
    if not all(file.is_file() for file in files):
        return np.zeros(2, np.float32)
    table = np.array([_read_pose(file) for file in files])
    latitude, longitude = np.radians(table[:, :2].T)
    scale = _EARTH_RADIUS * np.cos(latitude[1])  # of a Mercator map that is true at this latitude
    east = scale * longitude
    north = scale * np.log(np.tan(np.pi / 4 + latitude / 2))
    positions = np.column_stack([east, north, table[:, 2]])
    positions += Rotation.from_euler("xyz", table[:, 3:]).apply(camera_in_imu)
    return np.linalg.norm(np.diff(positions, axis=0), axis=1).astype(np.float32)


def _read_pose(file: Path) -> list[float]:
    """Read the first six numbers of a file: the position and the three angles."""
    _, rows = read_rows(file, _FIELDS)
    numbers = [value for _, row in rows for value in row][:6]
    if len(numbers) < 6 or not np.isfinite(numbers).all():
        raise InputError(f"{file} must hold {_FIELDS}.")
    return numbers
