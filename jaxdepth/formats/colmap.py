"""COLMAP's cameras and images, as text or binary. pycolmap reads only a whole model."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from jaxdepth.formats.text import is_comment, read_lines
from jaxdepth.runtime.errors import InputError

# In the order of their numbers in a binary file, with their parameters.
MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "FOV": "",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
}


class ColmapCamera(NamedTuple):
    model: str
    width: int
    height: int
    parameters: dict[str, float]


def read_cameras(file: Path) -> dict[str, ColmapCamera]:
    cameras = {}
    try:
        for number, model, width, height, *values in _camera_rows(file):
            named = dict(zip(_parameters(model, file), map(float, values), strict=True))
            cameras[str(number)] = ColmapCamera(model, int(width), int(height), named)
    except (struct.error, ValueError) as error:
        raise _damaged(file, error) from error
    return cameras


def read_images(file: Path) -> dict[str, np.ndarray]:
    """`world_from_camera`, by each image's name."""
    poses = {}
    try:
        for *values, name in _image_rows(file):
            (w, x, y, z, *shift), pose = map(float, values), np.eye(4)
            pose[:3, :3], pose[:3, 3] = Rotation.from_quat([x, y, z, w]).as_matrix(), shift
            poses[name] = np.linalg.inv(pose)
    except (struct.error, ValueError) as error:
        raise _damaged(file, error) from error
    return poses


def is_image_line(line: str) -> bool:
    """A line of points has only numbers."""
    words = line.split(maxsplit=9)
    named = len(words) == 10 and any(letter.isalpha() for letter in words[9].replace("e", ""))
    return named and words[0].isdecimal() and words[8].isdecimal()


def _parameters(model: str, file: Path) -> list[str]:
    if not MODELS.get(model):
        known = ", ".join(name for name, parameters in MODELS.items() if parameters)
        raise InputError(f"{file} has the camera model {model}. These are read: {known}.")
    return MODELS[model].split()


def _damaged(file: Path, error: Exception) -> InputError:
    if isinstance(error, InputError):
        return InputError(str(error))
    return InputError(f"{file} is cut short, or is not as COLMAP writes it.")


def _unpack(stream: IO[bytes], layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", stream.read(struct.calcsize(f"<{layout}")))


def _camera_rows(file: Path) -> Iterator[Any]:
    if file.suffix != ".bin":
        yield from (line.split() for _, line in read_lines(file) if not is_comment(line))
        return
    with file.open("rb") as stream:
        for _ in range(*_unpack(stream, "Q")):
            number, kind, width, height = _unpack(stream, "IiQQ")
            model = dict(enumerate(MODELS)).get(kind, f"number {kind}")
            yield (
                number,
                model,
                width,
                height,
                *_unpack(stream, "d" * len(_parameters(model, file))),
            )


def _image_rows(file: Path) -> Iterator[Any]:
    if file.suffix != ".bin":
        for words in (x.split(maxsplit=9) for _, x in read_lines(file) if is_image_line(x)):
            yield *words[1:8], words[9].strip()
        return
    with file.open("rb") as stream:
        for _ in range(*_unpack(stream, "Q")):
            pose = _unpack(stream, "I7dI")[1:8]
            name = b"".join(iter(lambda: _unpack(stream, "c")[0], b"\0"))
            stream.seek(24 * _unpack(stream, "Q")[0], 1)  # its points
            yield *pose, name.decode(errors="replace")
