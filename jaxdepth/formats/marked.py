"""Pictures and arrays that carry jaxdepth's mark, so that a later command may replace them."""

from pathlib import Path

import numpy as np
from jaxtyping import Float
from PIL import Image, PngImagePlugin

from jaxdepth.runtime.writing import whole_file

MARK = "jaxdepth"
# An .npy file has no room for a note, but its header may be padded to any multiple of 64 bytes.
# NumPy pads a depth map's to 128. Ours is marked by its length, 320.
_NPY_START = b"\x93NUMPY\x01\x00" + (310).to_bytes(2, "little")


def save_png(file: Path, pixels: np.ndarray) -> None:
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Software", MARK)
    with whole_file(file) as draft:
        Image.fromarray(pixels).save(draft, "PNG", compress_level=1, pnginfo=notes)


def save_npy(file: Path, depth: Float[np.ndarray, "h w"]) -> None:
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {depth.shape}, }}".ljust(309)
    with whole_file(file) as draft:
        draft.write_bytes(_NPY_START + f"{header}\n".encode() + depth.astype("<f4").tobytes())


def is_marked(file: Path) -> bool:
    """For a PNG, an .npy or a PLY file."""
    start = _start(file)
    notes = (f"tEXtSoftware\0{MARK}", f"\ncomment {MARK}\n")
    return start.startswith(_NPY_START) or any(note.encode() in start for note in notes)


def is_unmarked_png(file: Path) -> bool:
    """Whether it is stored as the first release stored pictures: no notes, and zlib's level 1."""
    return _start(file)[37:43] == b"IDAT\x78\x01"


def _start(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(80)
