"""Read the cameras in a calibration file, in each format that docs/rigs.md lists."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdepth.formats import colmap
from jaxdepth.formats.documents import read_document
from jaxdepth.formats.sizes import Size
from jaxdepth.formats.text import is_comment, read_lines, read_rows
from jaxdepth.runtime.errors import InputError

UNIT_SIZE = (1, 1)  # of a calibration that gives only an angle: its matrix is in frame widths

_FORMATS = (
    "a calibration from ROS, OpenCV, Kalibr, EuRoC, ORB-SLAM, COLMAP, Open3D or nerfstudio, or "
    "plain numbers in pixels: the matrix fx 0 cx / 0 fy cy / 0 0 1 as 3 x 3, 3 x 4 or 4 x 4, or "
    "fx fy cx cy and then any distortion"
)
_RADIAL_COEFFICIENTS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
_FISHEYE_COEFFICIENTS = ("k1", "k2", "k3", "k4")
# The tools' names for the two models of a lens, in lower case and without punctuation.
_RADIAL_MODELS = (
    "",
    "none",
    "pinhole",
    "rectified",
    "plumbbob",
    "rationalpolynomial",
    "radtan",
    "radialtangential",
    "opencv",
    "brownconrady",
)
_FISHEYE_MODELS = ("equidistant", "equi", "fisheye", "kannalabrandt8", "opencvfisheye")
_MODEL_KEYS = ("camera_model", "distortion_model", "model")
# In a stereo file, a suffix such as `1` or `_left` pairs each matrix with its distortion.
_MATRIX_KEY = re.compile(
    r"(camera_?matrix|intrinsic_?matrix|intrinsics?|mtx|k|m)(?P<suffix>_?(\d|left|right))?",
    re.IGNORECASE,
)
_DISTORTION_KEY = r"(?i)(dist(ortion)?(_?coeff(icient)?s?)?|d)"
_SIZE_KEYS = (("image_height", "image_width"), ("height", "width"), ("h", "w"))


class Calibration(NamedTuple):
    """One camera, as its file states it.

    Attributes:
        matrix: the intrinsics, with the first pixel's centre at (0, 0).
        size: the height and width of the frames that it is for, if the file says.
        distortion: OpenCV's coefficients.
        fisheye: whether they are those of the equidistant model.
        rectified: ROS's matrix for frames whose distortion has been removed.
        body_from_camera: where the camera is mounted, from EuRoC's `T_BS`.
    """

    matrix: Float[np.ndarray, "3 3"]
    size: Size | None = None
    distortion: tuple[float, ...] = ()
    fisheye: bool = False
    rectified: Float[np.ndarray, "3 3"] | None = None
    body_from_camera: Float[np.ndarray, "4 4"] | None = None


def read_calibrations(file: Path) -> dict[str, Calibration]:
    """Return every camera in a file, by its name there. There is at least one."""
    try:
        calibrations = _read_any_format(file)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise InputError(f"{file} lacks or misstates a part of its camera: {error!r}.") from error
    if not calibrations:
        raise InputError(f"{file} must hold {_FORMATS}.")
    for calibration in calibrations.values():
        _check(calibration, file)
    return calibrations


def _check(calibration: Calibration, file: Path) -> None:
    matrix = calibration.matrix
    is_finite = np.isfinite([*matrix.ravel(), *calibration.distortion]).all()
    has_camera_form = matrix[1, 0] == 0 and matrix[2].tolist() == [0, 0, 1]
    if not is_finite or not has_camera_form or min(matrix[0, 0], matrix[1, 1]) <= 0:
        raise InputError(f"{file} must hold {_FORMATS}.")
    count = len(calibration.distortion)
    allowed_counts = (0, 4) if calibration.fisheye else (0, 4, 5, 8)
    if count not in allowed_counts:
        raise InputError(
            f"{file} has {count} distortion coefficients. A fisheye has 4, and another lens 4, 5 "
            "or 8."
        )


def _read_any_format(file: Path) -> dict[str, Calibration]:
    if file.suffix == ".bin":
        return _from_colmap(file)
    lines = [line for _, line in read_lines(file) if not is_comment(line)]
    if lines and re.match(r"\s*\d+ [A-Z_]{3,} \d", lines[0]):
        return _from_colmap(file)
    labelled_rows = _from_labelled_rows(lines)
    if labelled_rows:
        return labelled_rows
    document = read_document(file)
    if document is None:
        return {"": _from_plain_numbers(file)}
    return _from_document(document, file)


def _from_colmap(file: Path) -> dict[str, Calibration]:
    calibrations = {}
    for name, camera in colmap.read_cameras(file).items():
        size = (camera.height, camera.width)
        fisheye = "FISHEYE" in camera.model
        calibrations[name] = _from_parameters(camera.parameters, size, fisheye, first_pixel=0.5)
    return calibrations


def _from_labelled_rows(lines: list[str]) -> dict[str, Calibration]:
    """Read lines such as `P2: 718 0 607 ...`, from KITTI's odometry and from BundleFusion."""
    calibrations = {}
    for line in lines:
        match = re.match(r"(P\d|m_calibrationColorIntrinsic) ?[:=](.*)", line)
        if match:
            calibrations[match[1]] = Calibration(_matrix(match[2].split()))
    return calibrations


def _from_plain_numbers(file: Path) -> Calibration:
    """Read a matrix, or fx fy cx cy and a distortion. A header may name them in any order."""
    header, rows = read_rows(file, _FORMATS)
    values = [value for _, row in rows for value in row]
    if {"fx", "fy", "cx", "cy"} <= set(header) and len(header) == len(values):
        parameters = dict(zip(header, values, strict=True))
        fisheye = "k4" in parameters and "p1" not in parameters
        return _from_parameters(parameters, _stated_size(parameters), fisheye)
    # A matrix's second number is the skew, which is small. In a list, it is fy.
    if len(values) in (9, 12, 16) and values[1] < 0.1 * values[0]:
        return Calibration(_matrix(values))
    if len(values) in (4, 8, 9, 12):
        return Calibration(_matrix(values[:4]), distortion=tuple(values[4:]))
    raise InputError(f"{file} must hold {_FORMATS}.")


def _from_document(document: dict[str, Any], file: Path) -> dict[str, Calibration]:
    if "fl_x" in document or "camera_angle_x" in document or "frames" in document:
        return _from_nerfstudio(document)
    calibrations = _from_orb_slam(document, file) or _from_keys(document, file)
    if calibrations:
        return calibrations
    for name, section in document.items():  # such as Kalibr's cam0 and cam1
        if isinstance(section, dict):
            for calibration in _from_keys(section, file).values():
                calibrations[str(name)] = calibration
    return calibrations


def _from_nerfstudio(document: dict[str, Any]) -> dict[str, Calibration]:
    """Read transforms.json, in which each frame may override the shared camera."""
    calibrations = {}
    for number, frame in enumerate(document.get("frames") or [{}]):
        values = document | frame
        height, width = _stated_size(values) or UNIT_SIZE
        values["fx"] = values.get("fl_x") or width / 2 / math.tan(values["camera_angle_x"] / 2)
        values["fy"] = values.get("fl_y", values["fx"])
        values.setdefault("cx", width / 2)
        values.setdefault("cy", height / 2)
        fisheye = values.get("camera_model") == "OPENCV_FISHEYE" or bool(values.get("is_fisheye"))
        name = str(frame.get("file_path", number))
        calibrations[name] = _from_parameters(values, (height, width), fisheye, first_pixel=0.5)
    return calibrations


def _from_orb_slam(document: dict[str, Any], file: Path) -> dict[str, Calibration]:
    """Read keys such as `Camera1.fx`. Those that begin with `Camera.` hold for every camera."""
    calibrations = {}
    for focal_key in document:
        if not re.fullmatch(r"Camera\d?\.fx", str(focal_key)):
            continue
        name = focal_key.removesuffix(".fx")
        parameters = {}
        for prefix in ("Camera.", f"{name}."):
            for key, value in document.items():
                if key.startswith(prefix):
                    parameters[key.removeprefix(prefix)] = value
        fisheye = _is_fisheye(parameters.get("type", ""), file)
        calibrations[name] = _from_parameters(parameters, _stated_size(parameters), fisheye)
    return calibrations


def _from_keys(values: dict[str, Any], file: Path) -> dict[str, Calibration]:
    """Read the keys that ROS, OpenCV, Kalibr, EuRoC, Open3D and RealSense write."""
    suffixes = {}  # by the key of each matrix
    for key, value in values.items():
        match = _MATRIX_KEY.fullmatch(str(key))
        is_section = isinstance(value, dict) and "data" not in value
        if match and not is_section:
            suffixes[key] = match["suffix"] or ""
    if not suffixes and not {"fx", "fy"} <= values.keys():
        return {}
    models = [_is_fisheye(values.get(key, ""), file) for key in _MODEL_KEYS]
    fisheye = any(models) or bool(values.get("fisheye_model"))
    if not suffixes:
        return {"": _from_separate_keys(values, fisheye)}
    return {key: _from_matrix_key(values, key, suffix, fisheye) for key, suffix in suffixes.items()}


def _from_separate_keys(values: dict[str, Any], fisheye: bool) -> Calibration:
    """Read fx, fy and so on. RealSense calls the centre ppx and ppy, and the distortion coeffs."""
    centre = {f"c{axis}": values[f"pp{axis}"] for axis in "xy" if f"pp{axis}" in values}
    calibration = _from_parameters(values | centre, _stated_size(values), fisheye)
    if "coeffs" in values:
        return calibration._replace(distortion=tuple(_numbers(values["coeffs"])))
    return calibration


def _from_matrix_key(values: dict[str, Any], key: str, suffix: str, fisheye: bool) -> Calibration:
    """Read the matrix under `key`, and the distortion whose key has the same suffix."""
    matrix = _matrix(values[key])
    if matrix[2, :2].any() and not matrix[:2, 2].any():  # Open3D stores it by columns
        matrix = matrix.T
    distortion_keys = [name for name in values if re.fullmatch(_DISTORTION_KEY + suffix, str(name))]
    distortion = _numbers(values[distortion_keys[0]]) if distortion_keys else []
    if not any(distortion[8:]):  # OpenCV pads with zeros for the models that were not fitted
        distortion = distortion[:8]
    projection = values.get("projection_matrix", values.get("P"))
    return Calibration(
        matrix=matrix,
        size=_stated_size(values),
        distortion=tuple(distortion),
        fisheye=fisheye,
        rectified=None if projection is None else _matrix(projection),
        body_from_camera=np.reshape(_numbers(values["T_BS"]), (4, 4)) if "T_BS" in values else None,
    )


def _from_parameters(
    parameters: Mapping[str, Any], size: Size | None, fisheye: bool, first_pixel: float = 0
) -> Calibration:
    """Build a calibration from fx, cx, k1 and so on. `first_pixel` is that pixel's coordinate."""
    fx = float(parameters.get("fx", parameters.get("f")))
    fy = float(parameters.get("fy", parameters.get("f")))
    cx = float(parameters["cx"]) - first_pixel
    cy = float(parameters["cy"]) - first_pixel
    names = _FISHEYE_COEFFICIENTS if fisheye else _RADIAL_COEFFICIENTS
    # OpenCV takes 4, 5 or 8 coefficients, so those that are not stated are filled with zeros.
    stated = [place for place, name in enumerate(names, 1) if name in parameters]
    count = min(length for length in (0, 4, 5, 8) if length >= max(stated, default=0))
    distortion = tuple(float(parameters.get(name, 0)) for name in names[:count])
    return Calibration(_matrix([fx, fy, cx, cy]), size, distortion, fisheye)


def _numbers(value: Any) -> list[float]:
    """Flatten a list of numbers, or the `data` of an OpenCV matrix."""
    if isinstance(value, dict):
        value = value["data"]
    return np.array(value, float).ravel().tolist()


def _matrix(value: Any) -> Float[np.ndarray, "3 3"]:
    """Return a camera's matrix from fx fy cx cy, or from a matrix of 3 x 3, 3 x 4 or 4 x 4."""
    numbers = _numbers(value)
    if len(numbers) == 4:
        fx, fy, cx, cy = numbers
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    columns = 3 if len(numbers) == 9 else 4
    corner = np.reshape(numbers, (-1, columns))[:3, :3]
    return corner.reshape(3, 3)  # raises if there were too few rows


def _is_fisheye(model: Any, file: Path) -> bool:
    """Return whether a model's name is a fisheye's. Raise if the model is not supported."""
    name = re.sub(r"[\W_]|^distortion\.", "", str(model).lower())
    if name not in _RADIAL_MODELS + _FISHEYE_MODELS:
        raise InputError(
            f"{file} has the camera model {model}. Only a pinhole is read, with a "
            "radial-tangential or an equidistant lens."
        )
    return name in _FISHEYE_MODELS


def _stated_size(values: Mapping[str, Any]) -> Size | None:
    for key in ("resolution", "image_size", "imageSize"):
        if key in values:
            width, height = _numbers(values[key])
            return int(height), int(width)
    for height_key, width_key in _SIZE_KEYS:
        if height_key in values and width_key in values:
            size = (int(values[height_key]), int(values[width_key]))
            if min(size) > 0:
                return size
    return None
