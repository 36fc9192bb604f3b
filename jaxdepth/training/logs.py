"""`metrics.jsonl` and TensorBoard."""

import contextlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from tensorboardX import SummaryWriter

from jaxdepth.errors import cannot_write
from jaxdepth.report.pictures import colour_inverse_depth, to_uint8


class Logs:
    """Opens both logs to continue after step `restored`. What came after that step is dropped."""

    def __init__(self, workdir: Path, restored: int) -> None:
        self._file = (workdir / "metrics.jsonl").open("a+b")
        self._file.seek(0)
        kept, self.last = 0, dict[str, Any]()  # `last` is the last line that stays
        for line in self._file:
            if not line.endswith(b"\n") or (line.strip() and json.loads(line)["step"] > restored):
                break
            kept, self.last = kept + len(line), json.loads(line) if line.strip() else self.last
        self._file.truncate(kept)
        self._board = SummaryWriter(str(workdir), purge_step=restored + 1, flush_secs=10)

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """JSON has no NaN, so the values of a skipped step may be null."""
        finite = {name: value for name, value in values.items() if math.isfinite(value)}
        ordered = {"step": step, "loss": None, **dict.fromkeys(values), **finite}
        try:
            self._file.write(json.dumps(ordered).encode() + b"\n")
            self._file.flush()
        except OSError as error:
            raise cannot_write(Path(self._file.name), error) from error
        for name, value in finite.items():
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

    def flush(self) -> None:
        self._board.flush()

    def close(self) -> None:
        with contextlib.suppress(OSError):  # only a line that `scalars` has failed on is unwritten
            self._file.close()
        self._board.close()
