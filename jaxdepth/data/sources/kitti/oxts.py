"""Where a drive's camera was, from its navigation data."""

from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from jaxdepth.formats.text import read_rows
from jaxdepth.runtime.errors import InputError

_RADIUS = 6_378_137  # of the Earth, in metres
_FIELDS = "latitude, longitude, altitude, roll, pitch, yaw and more"


def oxts_file(drive: Path, number: int) -> Path:
    return drive / "oxts" / "data" / f"{number:010d}.txt"


def travel(
    drive: Path, number: int, camera_in_imu: Float[np.ndarray, "3"]
) -> Float[np.ndarray, "2"]:
    """Metres to the previous and to the next frame, or zeros where a file is missing."""
    files = [oxts_file(drive, number + n) for n in (-1, 0, 1)]
    if not all(file.is_file() for file in files):
        return np.zeros(2, np.float32)
    rows = []
    for file in files:
        rows.append([value for _, row in read_rows(file, _FIELDS)[1] for value in row][:6])
        if len(rows[-1]) < 6 or not np.isfinite(rows[-1]).all():
            raise InputError(f"{file} must hold {_FIELDS}.")
    table = np.array(rows)
    latitude, longitude = np.radians(table[:, :2].T)
    scale = _RADIUS * np.cos(latitude[1])  # of a Mercator map that is true here
    places = np.column_stack(
        [scale * longitude, scale * np.log(np.tan(np.pi / 4 + latitude / 2)), table[:, 2]]
    )
    places += Rotation.from_euler("xyz", table[:, 3:]).apply(camera_in_imu)
    return np.linalg.norm(np.diff(places, axis=0), axis=1).astype(np.float32)
