"""The camera that a file or a folder gives, and whether it belongs to the frames."""

import math
import re
from pathlib import Path

import numpy as np

from jaxdepth.formats.calibrations import Calibration, read_calibrations
from jaxdepth.formats.cameras import Camera
from jaxdepth.formats.images import opened
from jaxdepth.formats.listing import one_of
from jaxdepth.formats.sizes import Size
from jaxdepth.runtime.errors import InputError

_WIDEST, _NARROWEST = 150, 1  # degrees
_FILM = math.hypot(36, 24)  # millimetres
IN_A_FOLDER = (
    *("intrinsic/intrinsic_color.txt", "intrinsic_color.txt", "camera-intrinsics.txt"),
    *(f"{at}cameras.{kind}" for at in ("", "sparse/", "sparse/0/") for kind in ("txt", "bin")),
    *("sensor.yaml", "camera_info.yaml", "transforms.json", "calib.txt", "info.txt"),
)


def read_calibration(path: Path, name: str = "", frames: Path | None = None) -> Calibration:
    """`name` picks one of several cameras. So does KITTI's name for the folder of `frames`."""
    file = one_of(path, IN_A_FOLDER, "camera") if path.is_dir() else path
    found = read_calibrations(file)
    if not name and frames and (kitti := re.fullmatch(r"image_(\d)", frames.name)):
        name = f"P{kitti[1]}" if f"P{kitti[1]}" in found else ""
    if name in found:
        return found[name]
    first, *others = found.values()
    alike = (np.allclose(x.matrix, first.matrix) and x[1:4] == first[1:4] for x in others)
    if not name and all(alike):
        return first
    shown = ", ".join([*found][:10]) + (", ..." if len(found) > 10 else "")
    raise InputError(
        f"{file} holds {f'no camera {name}, but' if name else 'several cameras:'} {shown}. Choose "
        "one with camera_id=NAME, or for `predict`, --camera-id."
    )


def rectified(calibration: Calibration) -> Calibration:
    """For frames from which the distortion has been taken already."""
    matrix = calibration.matrix if calibration.rectified is None else calibration.rectified
    return calibration._replace(matrix=matrix, distortion=(), fisheye=False)


def camera_for(calibration: Calibration, size: Size, file: Path, frames: Path) -> Camera:
    """A file that states its resolution is scaled to frames of the same shape."""
    matrix, stated, distortion, fisheye = calibration[:4]
    if stated == (1, 1):  # it gives only the angle across
        fov = 2 * math.atan(max(size) / size[1] / 2 / matrix[0, 0])
        return Camera.of_view(math.degrees(fov), size, "given")
    camera = Camera(matrix.astype(np.float32), stated or size, "given", distortion, fisheye)
    if not camera.fits(size):
        raise InputError(
            f"{file} is for frames of {camera.size[1]} x {camera.size[0]}, and the upright frames "
            f"of {frames} have another shape, {size[1]} x {size[0]}. Were they cropped or turned?"
        )
    return camera if camera.size == size else camera._replace(matrix=camera.at(size), size=size)


def exif_camera(photo: Path, size: Size) -> Camera | None:
    """From the focal length on 35 mm film, which is rounded, and knows of no later crop."""
    with opened(photo) as image:
        millimetres = image.getexif().get_ifd(0x8769).get(0xA405)
    if not isinstance(millimetres, int) or millimetres <= 0:
        return None
    fov = 2 * math.atan(max(size) / 2 / (millimetres / _FILM * math.hypot(*size)))
    return Camera.of_view(math.degrees(fov), size, "from EXIF")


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
