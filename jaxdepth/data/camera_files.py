"""Reading a camera's matrix, and checking that it belongs to the frames."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxdepth.data.cameras import Camera
from jaxdepth.data.text import read_rows
from jaxdepth.system.errors import InputError

_FORMATS = "plain numbers in pixels: the matrix fx 0 cx / 0 fy cy / 0 0 1 as 3 x 3, 3 x 4 or 4 x 4"
_NAMES = ("fx", "fy", "cx", "cy")
_WIDEST, _NARROWEST = 150, 1  # degrees


def read_camera(file: Path) -> Float[np.ndarray, "3 3"]:
    """Under a header that names fx, fy, cx and cy, they may stand in any order."""
    expected = f"{_FORMATS}, or fx fy cx cy. No other format is read"
    header, rows = read_rows(file, expected)
    values = [value for _, row in rows for value in row]
    if set(_NAMES) <= set(header) and len(header) == len(values):
        named = dict(zip(header, values, strict=True))
        if lens := [name for name in ("k1", "k2", "k3", "p1", "p2") if named.get(name)]:
            raise InputError(f"{file} has lens distortion ({lens[0]}). Undistort the frames first.")
        values = [named[name] for name in _NAMES]
    if len(values) == 4:
        values = [values[0], 0, values[2], 0, values[1], values[3], 0, 0, 1]
    if len(values) in (12, 16):
        values = np.reshape(values, (-1, 4))[:3, :3].ravel().tolist()
    whole = len(values) == 9 and np.isfinite(values).all()
    if not whole or [values[3], *values[6:]] != [0, 0, 0, 1] or min(values[0], values[4]) <= 0:
        raise InputError(f"{file} must hold {expected}.")
    return np.reshape(values, (3, 3))


def check_camera(camera: Camera, file: Path, frames: Path, way_round: str) -> None:
    """Raises if the matrix cannot be in the pixels of these frames. A cropped camera can."""
    (fx, _, cx), (_, fy, cy), _ = camera.matrix
    height, width = camera.size
    x, y = (cx + 0.5) / width, (cy + 0.5) / height
    centred = max(abs(x - 0.5), abs(y - 0.5)) <= 0.15
    if not _NARROWEST <= camera.fov <= _WIDEST:
        fault = (
            f"a focal length of {fx:g} is a view of {camera.fov:.0f} degrees. Is it in "
            "millimetres, or a share of the width?"
        )
    elif centred:
        return
    elif abs(x - y) < 0.1 * abs(x):
        fault = f"its centre, ({cx:g}, {cy:g}), is that of frames {2 * x:.2g} times as large."
    elif max(abs(cx / height - 0.5), abs(cy / width - 0.5)) < 0.05:
        fault = f"its centre, ({cx:g}, {cy:g}), is that of frames turned on their side."
    elif not (0.02 < x < 0.98 and 0.02 < y < 0.98 and 0.8 < fx / fy < 1.25):
        fault = f"it reads as fx {fx:g}, fy {fy:g}, cx {cx:g}, cy {cy:g}. Is that their order?"
    else:
        return
    raise InputError(
        f"{file} does not fit the upright frames of {frames}, which are {width} x {height}: "
        f"{fault} Give the matrix in the pixels of those frames. If it is right, add "
        f"{way_round}."
    )
