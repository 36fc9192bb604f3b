"""KITTI's improved labels (Uhrig et al., 2017), accumulated from eleven lidar scans each."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxdepth.data.sources.kitti.splits import Frame
from jaxdepth.formats.label_files import read_16_bit
from jaxdepth.runtime.errors import InputError


class ImprovedLabels:
    """Finds them as downloaded, under `train/` and `val/`, or merged into the days' folders."""

    def __init__(self, folder: Path) -> None:
        found = folder.glob("*/*/proj_depth/groundtruth")
        self._drives = {labels.parent.parent.name: labels for labels in found}
        if not self._drives:
            raise InputError(
                f"{folder} holds no improved labels, as in train/DRIVE/proj_depth/groundtruth. "
                "The option labels= takes lidar, improved, or the folder of data_depth_annotated."
            )

    def file(self, frame: Frame) -> Path | None:
        """None for a frame without one, such as the first and last five of each drive."""
        if labels := self._drives.get(frame.drive.partition("/")[2]):
            file = labels / f"image_0{frame.camera}" / f"{frame.number:010d}.png"
            return file if file.exists() else None
        return None

    def read(self, frame: Frame) -> Float[np.ndarray, "h w"]:
        file = self.file(frame)
        assert file is not None
        return read_16_bit(file) / np.float32(256)
