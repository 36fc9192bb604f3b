"""The cameras in a calibration file, in each format that they come in (docs/rigs.md)."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdepth.formats import colmap
from jaxdepth.formats.documents import read_document
from jaxdepth.formats.sizes import Size
from jaxdepth.formats.text import is_comment, read_lines, read_rows
from jaxdepth.runtime.errors import InputError

_PLAIN = (
    "a calibration from ROS, OpenCV, Kalibr, EuRoC, ORB-SLAM, COLMAP, Open3D or nerfstudio, or "
    "plain numbers in pixels: the matrix fx 0 cx / 0 fy cy / 0 0 1 as 3 x 3, 3 x 4 or 4 x 4, or "
    "fx fy cx cy and then any distortion"
)
_RADIAL, _FISHEYE = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"), ("k1", "k2", "k3", "k4")
_IS_FISHEYE = {
    **dict.fromkeys(("", "none", "pinhole", "rectified", "plumbbob", "rationalpolynomial"), False),
    **dict.fromkeys(("radtan", "radialtangential", "opencv", "brownconrady"), False),
    **dict.fromkeys(("equidistant", "equi", "fisheye", "kannalabrandt8", "opencvfisheye"), True),
}
_MATRICES = r"(?i)(camera_?matrix|intrinsic_?matrix|intrinsics?|mtx|k|m)(_?(\d|left|right))?"
_DISTORTIONS = r"(?i)(dist(ortion)?(_?coeff(icient)?s?)?|d)"
_SIZES = (("image_height", "image_width"), ("height", "width"), ("h", "w"))


class Calibration(NamedTuple):
    matrix: Float[np.ndarray, "3 3"]
    size: Size | None = None
    distortion: tuple[float, ...] = ()
    fisheye: bool = False
    rectified: Float[np.ndarray, "3 3"] | None = None  # ROS's matrix for frames without distortion
    body_from_camera: Float[np.ndarray, "4 4"] | None = None


def read_calibrations(file: Path) -> dict[str, Calibration]:
    """By each camera's name in the file."""
    try:
        found = _read(file)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise InputError(f"{file} lacks or misstates a part of its camera: {error!r}.") from error
    for matrix, _, distortion, fisheye, *_ in found.values():
        below = [matrix[1, 0], *matrix[2]]
        whole = np.isfinite([*matrix.ravel(), *distortion]).all() and below == [0, 0, 0, 1]
        if not whole or min(matrix[0, 0], matrix[1, 1]) <= 0:
            raise InputError(f"{file} must hold {_PLAIN}.")
        if len(distortion) not in ((0, 4) if fisheye else (0, 4, 5, 8)):
            raise InputError(
                f"{file} has {len(distortion)} distortion coefficients. A fisheye has 4, and "
                "another lens 4, 5 or 8."
            )
    if not found:
        raise InputError(f"{file} must hold {_PLAIN}.")
    return found


def _read(file: Path) -> dict[str, Calibration]:
    if file.suffix == ".bin":
        return _colmap(file)
    lines = [line for _, line in read_lines(file) if not is_comment(line)]
    if lines and re.match(r"\s*\d+ [A-Z_]{3,} \d", lines[0]):
        return _colmap(file)
    named = (re.match(r"(P\d|m_calibrationColorIntrinsic) ?[:=](.*)", line) for line in lines)
    if rows := {m[1]: m[2].split() for m in named if m}:  # KITTI's odometry, and BundleFusion
        return {name: Calibration(_matrix(values)) for name, values in rows.items()}
    if (document := read_document(file)) is None:
        return {"": _plain(file)}
    if "fl_x" in document or "camera_angle_x" in document or "frames" in document:
        return _nerfstudio(document)
    if orb := [key[:-3] for key in document if re.fullmatch(r"Camera\d?\.fx", str(key))]:
        return {name: _orb_slam(document, name, file) for name in orb}
    if found := _keyed(document, file):
        return found
    parts = ((k, v) for k, v in document.items() if isinstance(v, dict))  # Kalibr's cam0 and cam1
    return {str(k): each for k, part in parts for each in _keyed(part, file).values()}


def _numbers(value: Any) -> list[float]:
    value = value["data"] if isinstance(value, dict) else value
    return np.array(value, float).ravel().tolist()


def _matrix(value: Any) -> Float[np.ndarray, "3 3"]:
    numbers = _numbers(value)
    if len(numbers) == 4:
        return np.array([[numbers[0], 0, numbers[2]], [0, numbers[1], numbers[3]], [0, 0, 1]])
    return np.reshape(numbers, (-1, 3 if len(numbers) == 9 else 4))[:3, :3].reshape(3, 3)


def _is_fisheye(model: Any, file: Path) -> bool:
    if (name := re.sub(r"[\W_]|^distortion\.", "", str(model).lower())) not in _IS_FISHEYE:
        raise InputError(
            f"{file} has the camera model {model}. Only a pinhole is read, with a "
            "radial-tangential or an equidistant lens."
        )
    return _IS_FISHEYE[name]


def _named(
    values: Mapping[str, Any], size: Size | None, fisheye: bool, centre: float = 0
) -> Calibration:
    """From fx, k1 and so on. `centre` is that of the first pixel."""
    fx, fy = (float(values.get(key, values.get("f"))) for key in ("fx", "fy"))
    matrix = _matrix([fx, fy, float(values["cx"]) - centre, float(values["cy"]) - centre])
    names: Sequence[str] = _FISHEYE if fisheye else _RADIAL
    stated = max((n + 1 for n, name in enumerate(names) if name in values), default=0)
    count = next(length for length in (0, 4, 5, 8) if length >= stated)
    return Calibration(matrix, size, tuple(float(values.get(k, 0)) for k in names[:count]), fisheye)


def _size(values: Mapping[str, Any]) -> Size | None:
    for key in ("resolution", "image_size", "imageSize"):
        if key in values:
            width, height = _numbers(values[key])
            return int(height), int(width)
    stated = ((int(values[h]), int(values[w])) for h, w in _SIZES if h in values and w in values)
    return next((size for size in stated if min(size) > 0), None)


def _colmap(file: Path) -> dict[str, Calibration]:
    return {
        name: _named(each.parameters, (each.height, each.width), "FISHEYE" in each.model, 0.5)
        for name, each in colmap.read_cameras(file).items()
    }


def _nerfstudio(document: dict[str, Any]) -> dict[str, Calibration]:
    """With only an angle, the matrix is in widths and heights of the frame, and the size (1, 1)."""
    found = {}
    for number, frame in enumerate(document.get("frames") or [{}]):
        values = document | frame
        height, width = _size(values) or (1, 1)
        fx = values.get("fl_x") or width / 2 / math.tan(values["camera_angle_x"] / 2)
        values = {"cx": width / 2, "cy": height / 2} | values
        values |= {"fx": fx, "fy": values.get("fl_y", fx)}
        fisheye = values.get("camera_model") == "OPENCV_FISHEYE" or bool(values.get("is_fisheye"))
        found[str(frame.get("file_path", number))] = _named(values, (height, width), fisheye, 0.5)
    return found


def _orb_slam(document: dict[str, Any], name: str, file: Path) -> Calibration:
    values = {
        key.removeprefix(f"{prefix}."): value
        for prefix in ("Camera", name)
        for key, value in document.items()
        if key.startswith(f"{prefix}.")
    }
    return _named(values, _size(values), _is_fisheye(values.get("type", ""), file))


def _keyed(values: dict[str, Any], file: Path) -> dict[str, Calibration]:
    """ROS, OpenCV, Kalibr, EuRoC, Open3D and RealSense."""
    keys = ("camera_model", "distortion_model", "model")
    found, matches = {}, [m for key in values if (m := re.fullmatch(_MATRICES, str(key)))]
    matches = [m for m in matches if not isinstance(values[m[0]], dict) or "data" in values[m[0]]]
    if not matches and not {"fx", "fy"} <= values.keys():
        return {}
    lenses = [_is_fisheye(values.get(key, ""), file) for key in keys]
    fisheye = any(lenses) or bool(values.get("fisheye_model"))
    if not matches:
        centre = {f"c{axis}": values[f"pp{axis}"] for axis in "xy" if f"pp{axis}" in values}
        plain = _named(values | centre, _size(values), fisheye)
        return {
            "": plain._replace(distortion=tuple(_numbers(values.get("coeffs", plain.distortion))))
        }
    for match in matches:
        matrix, pattern = _matrix(values[match[0]]), _DISTORTIONS + (match[2] or "")
        if matrix[2, :2].any() and not matrix[:2, 2].any():  # Open3D's is by columns
            matrix = matrix.T
        lens = next((_numbers(v) for k, v in values.items() if re.fullmatch(pattern, str(k))), [])
        lens = lens if any(lens[8:]) else lens[:8]
        rectified = values.get("projection_matrix", values.get("P"))
        found[match[0]] = Calibration(
            matrix,
            _size(values),
            tuple(lens),
            fisheye,
            None if rectified is None else _matrix(rectified),
            np.reshape(_numbers(values["T_BS"]), (4, 4)) if "T_BS" in values else None,
        )
    return found


def _plain(file: Path) -> Calibration:
    """Under a header that names fx, fy, cx and cy, they may stand in any order."""
    header, rows = read_rows(file, _PLAIN)
    values = [value for _, row in rows for value in row]
    if {"fx", "fy", "cx", "cy"} <= set(header) and len(header) == len(values):
        named = dict(zip(header, values, strict=True))
        return _named(named, _size(named), fisheye="k4" in named and "p1" not in named)
    is_matrix = len(values) in (9, 12, 16) and values[1] < 0.1 * values[0]
    if len(values) in (4, 8, 9, 12) and not is_matrix:
        return Calibration(_matrix(values[:4]), None, tuple(values[4:]))
    if not is_matrix:
        raise InputError(f"{file} must hold {_PLAIN}.")
    return Calibration(_matrix(values))
