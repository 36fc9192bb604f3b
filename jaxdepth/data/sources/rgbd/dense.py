"""DENSE (Bijelic et al., Seeing Through Fog, CVPR 2020): real fog, rain and snow, with lidar."""

import re
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Float

from jaxdepth.data.samples import Scoring
from jaxdepth.data.sources.rgbd.collection import Collection, Entry, pair
from jaxdepth.formats.text import read_lines
from jaxdepth.runtime.errors import InputError

_LISTS = {
    "clear": ("test_clear_day",),
    "fog": ("light_fog_day", "dense_fog_day"),
    "rain": ("rain",),
}
_LINE = re.compile(r"([\w-]+)\s*,\s*([0-9]+)")


def open_dense(root: Path, *, echo: Literal["last", "strongest"] = "last") -> Collection:
    """The papers give no protocol for it, so this one is ours, and every score names it."""

    def read_list(file: Path) -> list[Entry]:
        entries = []
        for number, line in read_lines(file):
            if match := _LINE.fullmatch(line.strip()):
                stem = "_".join(match.groups())
                image = root / "cam_stereo_left_lut" / f"{stem}.png"
                lidar = root / f"lidar_hdl64_{echo}_stereo_left" / f"{stem}.npz"
                entries.append(pair(root, image, lidar, _projected))
            else:
                raise InputError(
                    f"{file}, line {number}: expected 'RECORDING,FRAME' in UTF-8, as in "
                    f"2018-02-03_20-48-35,00400, not {line[:80]!r}."
                )
        if not entries:
            raise InputError(f"{file} lists no frames.")
        return entries

    splits = {}
    for split, names in _LISTS.items():
        files = [root / "splits" / f"{name}.txt" for name in names]
        if any(file.is_file() for file in files):  # half a split would be another benchmark
            splits[split] = [entry for file in files for entry in read_list(file)]
    meanings = "; ".join(f"{split} is {' and '.join(names)}" for split, names in _LISTS.items())
    meanings += ", which unlike the others has night drives too"
    return Collection(
        root,
        splits,
        Scoring(max_depth=80.0, align="median", note=f"The lidar's {echo} echo; {meanings}."),
        layout=f"cam_stereo_left_lut, lidar_hdl64_{echo}_stereo_left, and the `splits` folder of "
        "the SeeingThroughFog repository, which the download lacks",
        aliases={"test": "clear"},
        read_list=read_list,
    )


def _projected(file: Path) -> Float[np.ndarray, "h w"]:
    with file.open("rb") as stream, np.load(stream, allow_pickle=False) as archive:
        return np.squeeze(archive["arr_0"])
