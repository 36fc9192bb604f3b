"""Choose a camera from a calibration file or a photo, and check that it fits the frames."""

import math
import re
from pathlib import Path

import numpy as np
from PIL import ExifTags

from jaxdepth.formats import colmap
from jaxdepth.formats.calibrations import UNIT_SIZE, Calibration, read_calibrations
from jaxdepth.formats.cameras import Camera
from jaxdepth.formats.images import opened
from jaxdepth.formats.listing import one_of
from jaxdepth.formats.sizes import Size
from jaxdepth.runtime.errors import InputError

# The calibration files that are looked for in a folder, in this order.
IN_A_FOLDER = (
    "intrinsic/intrinsic_color.txt",
    "intrinsic_color.txt",
    "camera-intrinsics.txt",
    *colmap.model_files("cameras"),
    "sensor.yaml",
    "camera_info.yaml",
    "transforms.json",
    "calib.txt",
    "info.txt",
)
_NARROWEST_FOV = 1  # degrees
_WIDEST_FOV = 150
_FILM_DIAGONAL = math.hypot(36, 24)  # millimetres
_NAMES_SHOWN = 10


def read_calibration(path: Path, name: str = "", frames: Path | None = None) -> Calibration:
    """Read one camera's calibration. Raise if the file has several that differ, and none is named.

    Args:
        path: a calibration file, or a folder that holds one.
        name: the camera's name in the file.
        frames: the folder of its frames. KITTI's `image_2` chooses the camera `P2`.
    """
    file = one_of(path, IN_A_FOLDER, "camera") if path.is_dir() else path
    calibrations = read_calibrations(file)
    kitti_folder = re.fullmatch(r"image_(\d)", frames.name if frames else "")
    if not name and kitti_folder and f"P{kitti_folder[1]}" in calibrations:
        name = f"P{kitti_folder[1]}"
    if name in calibrations:
        return calibrations[name]
    first, *others = calibrations.values()
    if not name and all(_is_same_camera(other, first) for other in others):
        return first

    names = list(calibrations)
    if len(names) > _NAMES_SHOWN:
        names[_NAMES_SHOWN:] = ["..."]
    problem = f"no camera {name}, but" if name else "several cameras:"
    raise InputError(
        f"{file} holds {problem} {', '.join(names)}. Choose one with camera_id=NAME, or for "
        "`predict`, --camera-id."
    )


def _is_same_camera(a: Calibration, b: Calibration) -> bool:
    same_lens = a.distortion == b.distortion and a.fisheye == b.fisheye
    return same_lens and a.size == b.size and np.allclose(a.matrix, b.matrix)


def rectified(calibration: Calibration) -> Calibration:
    """Return the calibration for frames whose distortion has already been removed."""
    matrix = calibration.matrix if calibration.rectified is None else calibration.rectified
    return calibration._replace(matrix=matrix, distortion=(), fisheye=False)


def camera_for(calibration: Calibration, size: Size, file: Path, frames: Path) -> Camera:
    """Return the camera for frames of `size`, scaling a calibration that states another size.

    `file` and `frames` name the calibration and the frames in messages.
    """
    height, width = size
    if calibration.size == UNIT_SIZE:
        fov = 2 * math.atan(max(size) / width / 2 / calibration.matrix[0, 0])
        return Camera.of_view(math.degrees(fov), size, "given")
    camera = Camera(
        matrix=calibration.matrix.astype(np.float32),
        size=calibration.size or size,
        source="given",
        distortion=calibration.distortion,
        fisheye=calibration.fisheye,
    )
    if not camera.fits(size):
        raise InputError(
            f"{file} is for frames of {camera.size[1]} x {camera.size[0]}, and the upright frames "
            f"of {frames} have another shape, {width} x {height}. Were they cropped or turned?"
        )
    if camera.size == size:
        return camera
    return camera._replace(matrix=camera.at(size), size=size)


def exif_camera(photo: Path, size: Size) -> Camera | None:
    """Return the camera by a photo's 35 mm equivalent focal length, or None if it states none.

    That length is rounded, and knows nothing of a later crop.
    """
    with opened(photo) as image:
        tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
    millimetres = tags.get(ExifTags.Base.FocalLengthIn35mmFilm)
    if not isinstance(millimetres, int) or millimetres <= 0:
        return None
    focal = millimetres / _FILM_DIAGONAL * math.hypot(*size)
    fov = 2 * math.atan(max(size) / 2 / focal)
    return Camera.of_view(math.degrees(fov), size, "from EXIF")


def check_camera(camera: Camera, file: Path, frames: Path, override: str) -> None:
    """Raise if a camera's matrix cannot be in the pixels of its frames. A cropped camera passes.

    Args:
        camera: the camera, at the size of the frames.
        file: its calibration file, for the message.
        frames: the frames' path, for the message.
        override: the option or flag with which the user can skip this check.
    """
    mistake = _likely_mistake(camera)
    if mistake:
        height, width = camera.size
        raise InputError(
            f"{file} does not fit the upright frames of {frames}, which are {width} x {height}: "
            f"{mistake} Give the matrix in the pixels of those frames. If it is right, add "
            f"{override}."
        )


def _likely_mistake(camera: Camera) -> str:
    """Describe what seems wrong with a camera's matrix, or return "" if it is plausible."""
    (fx, _, cx), (_, fy, cy), _ = camera.matrix
    height, width = camera.size
    if not _NARROWEST_FOV <= camera.fov <= _WIDEST_FOV:
        return (
            f"a focal length of {fx:g} is a view of {camera.fov:.0f} degrees. Is it in "
            "millimetres, or a fraction of the width?"
        )
    # The principal point, as fractions of the frame.
    x = (cx + 0.5) / width
    y = (cy + 0.5) / height
    if max(abs(x - 0.5), abs(y - 0.5)) <= 0.15:
        return ""
    if abs(x - y) < 0.1 * abs(x):
        return f"its centre, ({cx:g}, {cy:g}), is that of frames {2 * x:.2g} times as large."
    if max(abs(cx / height - 0.5), abs(cy / width - 0.5)) < 0.05:
        return f"its centre, ({cx:g}, {cy:g}), is that of frames turned on their side."
    if not (0.02 < x < 0.98 and 0.02 < y < 0.98 and 0.8 < fx / fy < 1.25):
        return f"it reads as fx {fx:g}, fy {fy:g}, cx {cx:g}, cy {cy:g}. Is that their order?"
    return ""
