"""Coloured point clouds."""

from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from jaxdepth.formats.marked import MARK
from jaxdepth.models.decoders.prediction import SKY
from jaxdepth.runtime.writing import whole_file

_FIELDS = {"float": ("<f4", ("x", "y", "z")), "uchar": ("u1", ("red", "green", "blue"))}


_GRAZING, _GROUND = 8, 30  # tangents of the angle between a surface's normal and the line of sight
_UNSURE, _MOST_DROPPED = 0.4, 30  # a confidence, and the percent of pixels that it may cost


def reliable(
    depth: Float[np.ndarray, "h w"],
    confidence: Float[np.ndarray, "h w"],
    camera: Float[np.ndarray, "3 3"],
) -> Bool[np.ndarray, "h w"]:
    """False for unsure pixels, and for those that fly between an object and what is behind it.

    Those seem to be seen edge-on. So does far ground, which is allowed more near the horizon.
    """
    sure = confidence >= min(_UNSURE, np.percentile(confidence, _MOST_DROPPED))
    if min(depth.shape) < 2:
        return sure
    down, across = np.gradient(-np.log(np.maximum(depth, 1e-9)))
    below = (np.arange(len(depth))[:, None] - camera[1, 2]) / camera[1, 1]
    ground = np.clip(2 / np.maximum(np.abs(below), 1e-3), _GRAZING, _GROUND)
    down, across = down * camera[1, 1], across * camera[0, 0]
    return sure & (np.abs(across) < _GRAZING) & (down > -_GRAZING) & (down < ground)


def cloud_of(
    image: UInt8[np.ndarray, "h w 3"],
    depth: Float[np.ndarray, "h w"],
    camera: Float[np.ndarray, "3 3"],
) -> tuple[Float[np.ndarray, "n 3"], UInt8[np.ndarray, "n 3"]]:
    """A point and a colour for each pixel but holes and the sky: x right, y down and z forward."""
    rows, columns = np.nonzero((depth > 0) & (depth < 0.1 / SKY))
    y = (rows - camera[1, 2]) / camera[1, 1]
    x, z = (columns - camera[0, 2] - camera[0, 1] * y) / camera[0, 0], depth[rows, columns]
    return np.stack([x * z, y * z, z], axis=1), image[rows, columns]


def write_cloud(
    file: Path,
    image: UInt8[np.ndarray, "h w 3"],
    depth: Float[np.ndarray, "h w"],
    camera: Float[np.ndarray, "3 3"],
) -> None:
    write_ply(file, *cloud_of(image, depth, camera))


def write_ply(
    file: Path,
    points: Float[np.ndarray, "n 3"],
    colours: UInt8[np.ndarray, "n 3"],
    triangles: Int[np.ndarray, "m 3"] | None = None,
) -> None:
    dtype = [(name, stored) for stored, names in _FIELDS.values() for name in names]
    body = np.rec.fromarrays([*points.T, *colours.T], dtype=dtype).tobytes()
    header = ["ply", "format binary_little_endian 1.0", f"comment {MARK}"]
    header.append(f"element vertex {len(points)}")
    header += [f"property {kind} {name}" for kind, (_, names) in _FIELDS.items() for name in names]
    if triangles is not None:
        header += [f"element face {len(triangles)}", "property list uchar int vertex_indices"]
        corners = np.full(len(triangles), 3)
        body += np.rec.fromarrays([corners, *triangles.T], dtype="u1, <i4, <i4, <i4").tobytes()
    with whole_file(file) as draft:
        draft.write_bytes("\n".join([*header, "end_header\n"]).encode() + body)
