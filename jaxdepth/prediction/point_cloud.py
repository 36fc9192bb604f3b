"""Coloured point clouds."""

from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8

from jaxdepth.data.marked import MARK
from jaxdepth.models.decoders.prediction import SKY
from jaxdepth.system.writing import whole_file

_FIELDS = {"float": ("<f4", ("x", "y", "z")), "uchar": ("u1", ("red", "green", "blue"))}


def write_cloud(
    file: Path,
    image: UInt8[np.ndarray, "h w 3"],
    depth: Float[np.ndarray, "h w"],
    camera: Float[np.ndarray, "3 3"],
) -> None:
    """A binary PLY with a point for each pixel but the sky's: x right, y down and z forward."""
    rows, columns = np.nonzero((depth > 0) & (depth < 0.1 / SKY))
    y = (rows - camera[1, 2]) / camera[1, 1]
    x, z = (columns - camera[0, 2] - camera[0, 1] * y) / camera[0, 0], depth[rows, columns]
    dtype = [(name, stored) for stored, names in _FIELDS.values() for name in names]
    points = np.rec.fromarrays([x * z, y * z, z, *image[rows, columns].T], dtype=dtype)
    header = ["ply", "format binary_little_endian 1.0", f"comment {MARK}"]
    header.append(f"element vertex {len(points)}")
    header += [f"property {kind} {name}" for kind, (_, names) in _FIELDS.items() for name in names]
    with whole_file(file) as draft:
        draft.write_bytes("\n".join([*header, "end_header\n"]).encode() + points.tobytes())
