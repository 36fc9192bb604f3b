"""Read COLMAP's files of cameras and of images, as text or binary.

pycolmap reads only a whole model, and users often have just one of its files.
"""

import contextlib
import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from jaxdepth.formats.text import is_comment, read_lines
from jaxdepth.runtime.errors import InputError

# Each camera model's parameters, in the order of the models' numbers in a binary file.
_MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "FOV": "",  # not supported
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
}
_POINT_BYTES = 24  # x, y and the number of its 3D point


class ColmapCamera(NamedTuple):
    """One camera, with its parameters by name. The first pixel's centre is at (0.5, 0.5)."""

    model: str
    width: int
    height: int
    parameters: dict[str, float]


def model_files(stem: str) -> list[str]:
    """Return where a project's folder may hold its `cameras` or `images` file."""
    names = []
    for folder in ("", "sparse/", "sparse/0/"):
        names += [f"{folder}{stem}.txt", f"{folder}{stem}.bin"]
    return names


def read_cameras(file: Path) -> dict[str, ColmapCamera]:
    """Read cameras.txt or cameras.bin, and return each camera by its number."""
    rows = _binary_cameras(file) if file.suffix == ".bin" else _text_cameras(file)
    cameras = {}
    with _reporting_damage(file):
        for number, model, width, height, *values in rows:
            names = _parameter_names(model, file)
            parameters = dict(zip(names, map(float, values), strict=True))
            cameras[str(number)] = ColmapCamera(model, int(width), int(height), parameters)
    return cameras


def read_images(file: Path) -> dict[str, Float[np.ndarray, "4 4"]]:
    """Read images.txt or images.bin, and return `world_from_camera` by each image's name."""
    rows = _binary_images(file) if file.suffix == ".bin" else _text_images(file)
    poses = {}
    with _reporting_damage(file):
        for name, values in rows:
            w, x, y, z, *translation = map(float, values)
            camera_from_world = np.eye(4)
            camera_from_world[:3, :3] = Rotation.from_quat([x, y, z, w]).as_matrix()
            camera_from_world[:3, 3] = translation
            poses[name] = np.linalg.inv(camera_from_world)
    return poses


def is_image_line(line: str) -> bool:
    """Return whether a line of images.txt describes an image. The others hold only numbers."""
    words = line.split(maxsplit=9)
    if len(words) != 10:
        return False
    has_name = any(letter.isalpha() and letter != "e" for letter in words[9])  # e as in 1e-3
    return has_name and words[0].isdecimal() and words[8].isdecimal()


def _parameter_names(model: str, file: Path) -> list[str]:
    if not _MODELS.get(model):
        known = ", ".join(name for name, parameters in _MODELS.items() if parameters)
        raise InputError(f"{file} has the camera model {model}. These are read: {known}.")
    return _MODELS[model].split()


@contextlib.contextmanager
def _reporting_damage(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (struct.error, ValueError) as error:
        raise InputError(f"{file} is cut short, or is not as COLMAP writes it.") from error


def _unpack(stream: IO[bytes], layout: str) -> tuple[Any, ...]:
    """Read little-endian values in a layout of the `struct` module."""
    record = struct.Struct(f"<{layout}")
    return record.unpack(stream.read(record.size))


def _text_cameras(file: Path) -> Iterator[Sequence[Any]]:
    for _, line in read_lines(file):
        if not is_comment(line):
            yield line.split()


def _binary_cameras(file: Path) -> Iterator[Sequence[Any]]:
    model_names = dict(enumerate(_MODELS))
    with file.open("rb") as stream:
        (count,) = _unpack(stream, "Q")
        for _ in range(count):
            number, model_number, width, height = _unpack(stream, "IiQQ")
            model = model_names.get(model_number, f"number {model_number}")
            values = _unpack(stream, "d" * len(_parameter_names(model, file)))
            yield number, model, width, height, *values


def _text_images(file: Path) -> Iterator[tuple[str, Sequence[Any]]]:
    for _, line in read_lines(file):
        if is_image_line(line):
            words = line.split(maxsplit=9)
            yield words[9].strip(), words[1:8]


def _binary_images(file: Path) -> Iterator[tuple[str, Sequence[Any]]]:
    with file.open("rb") as stream:
        (count,) = _unpack(stream, "Q")
        for _ in range(count):
            pose = _unpack(stream, "I7dI")[1:8]
            name = b"".join(iter(lambda: _unpack(stream, "c")[0], b"\0"))
            (point_count,) = _unpack(stream, "Q")
            stream.seek(_POINT_BYTES * point_count, os.SEEK_CUR)
            yield name.decode(errors="replace"), pose
