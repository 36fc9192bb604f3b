"""`metrics.jsonl` and TensorBoard."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Float
from tensorboardX import SummaryWriter

from jaxdepth.report.pictures import colour_inverse_depth, to_uint8


class Logs:
    """Opens both logs to continue after step `restored`. What came after that step is dropped."""

    def __init__(self, workdir: Path, restored: int) -> None:
        self._file = (workdir / "metrics.jsonl").open("a+b")
        self._file.seek(0)
        kept = 0
        for line in self._file:
            if not line.endswith(b"\n") or (line.strip() and json.loads(line)["step"] > restored):
                break
            kept += len(line)
        self._file.truncate(kept)
        self._board = SummaryWriter(str(workdir), purge_step=restored + 1, flush_secs=10)

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        ordered = {"step": step, "loss": values["loss"], **values}
        self._file.write(json.dumps(ordered).encode() + b"\n")
        self._file.flush()
        for name, value in values.items():
            tag = name.replace("val_", "val/") if name.startswith("val_") else f"train/{name}"
            self._board.add_scalar(tag, value, step)

    def speed(self, step: int, seconds: float, waiting: float) -> None:
        """Timings go to TensorBoard alone, so that a repeated run repeats `metrics.jsonl`."""
        self._board.add_scalar("speed/seconds_per_step", seconds, step)
        self._board.add_scalar("speed/share_waiting_for_data", waiting, step)

    def pictures(self, step: int, pictures: Mapping[str, Float[np.ndarray, "h w ..."]]) -> None:
        for name, values in pictures.items():
            picture = (colour_inverse_depth if name.endswith("inverse_depth") else to_uint8)(values)
            self._board.add_image(f"train/{name}", picture, step, dataformats="HWC")

    def close(self) -> None:
        self._file.close()
        self._board.close()
