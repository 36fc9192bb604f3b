"""iBims-1, as `.mat` files or as folders of PNG files. In both masks, 0 means leave out."""

import io
from pathlib import Path

import numpy as np

from jaxdepth.data.samples import Labelled
from jaxdepth.data.sources.rgbd.collection import ALL, INDOORS, Collection, Entry
from jaxdepth.formats.images import read_image
from jaxdepth.formats.label_files import read_16_bit, read_stored
from jaxdepth.formats.listing import visible

_PARTS = ("rgb", "depth", "mask_invalid", "mask_transp")


def open_ibims(root: Path) -> Collection:
    mats = visible(root, "*.mat") or visible(root, "ibims1_core_mat/*.mat")
    raw = root / "ibims1_core_raw" if (root / "ibims1_core_raw").is_dir() else root
    names = {file.stem for part in _PARTS[:2] for file in visible(raw, f"{part}/*.png")}
    entries = [_mat(file) for file in mats] or [_raw(raw, name) for name in sorted(names)]
    layout = "ibims1_core_mat/NAME.mat or ibims1_core_raw/rgb/NAME.png"
    return Collection(root, {ALL: entries}, INDOORS, layout=layout)


def _mat(file: Path) -> Entry:
    def read() -> Labelled:
        import scipy.io

        fields = scipy.io.loadmat(io.BytesIO(file.read_bytes()))["data"][0, 0]
        image, depth, invalid, transparent = (fields[part] for part in _PARTS)
        label = np.where((invalid != 0) & (transparent != 0), depth, 0)
        return Labelled(image.astype(np.uint8), label)

    return Entry(file.stem, (file,), read)


def _raw(root: Path, name: str) -> Entry:
    image, depth, invalid, transparent = files = tuple(root / p / f"{name}.png" for p in _PARTS)

    def read() -> Labelled:
        valid = (read_stored(invalid) != 0) & (read_stored(transparent) != 0)
        return Labelled(read_image(image), valid * read_16_bit(depth) * np.float32(50 / 65535))

    return Entry(name, files, read)
