"""A kind of data of your own: a folder of .npz files, each with `image` and `depth` in metres.

jaxdepth train examples/custom_data.py --data npz:FOLDER --workdir run
"""

from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

import jaxdepth
from jaxdepth.extend import Labelled, Samples, Scoring


class Archives:
    scoring = Scoring(max_depth=80.0, align="none")

    def __init__(self, folder: Path) -> None:
        self.files = sorted(folder.glob("*.npz"))

    def labelled(self, split: str) -> Samples[Labelled]:
        def read(index: int) -> Labelled:
            with np.load(self.files[index], allow_pickle=False) as archive:
                return Labelled(archive["image"], archive["depth"])

        return Samples([file.name for file in self.files], read)

    def has_labels(self, split: str) -> bool:
        return split == "all"  # there are no splits

    def inspect(self) -> dict[str, Any]:
        return {
            "frames": len(self.files),
            "examples": len(self.files),
            "splits": {},
            "problems": [],
        }


def get_config() -> ConfigDict:
    jaxdepth.extend.add_data("npz", Archives)
    return jaxdepth.recipe("regression_dinov2")
