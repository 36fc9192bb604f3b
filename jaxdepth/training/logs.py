"""`metrics.jsonl` and TensorBoard."""

import contextlib
import json
import math
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxdepth.inference.pictures import colour_inverse_depth, to_uint8
from jaxdepth.runtime.errors import cannot_write

# Where they are installed, tensorboardX loads these, which it does not need here. That is slow.
_HIDDEN = [name for name in ("torch", "boto3", "google.cloud.storage") if name not in sys.modules]
sys.modules.update(dict.fromkeys(_HIDDEN))  # type: ignore[arg-type]
try:
    from tensorboardX import summary
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event, SessionLog
finally:
    for _name in _HIDDEN:
        del sys.modules[_name]


class Logs:
    """Opens both logs to continue after step `restored`. What came after that step is dropped.

    Events are written at once. On a full disk, `SummaryWriter`'s thread dies and its queue hangs.
    """

    def __init__(self, workdir: Path, restored: int) -> None:
        self.last: dict[str, Any] = {}  # the last line that stays
        self._workdir, self._file, kept = workdir, (workdir / "metrics.jsonl").open("a+b"), 0
        self._file.seek(0)
        for line in self._file:
            if not line.endswith(b"\n") or (line.strip() and json.loads(line)["step"] > restored):
                break
            kept, self.last = kept + len(line), json.loads(line) if line.strip() else self.last
        self._file.truncate(kept)
        with self._explained():
            self._board = EventsWriter(str(workdir.absolute() / "events"))
            restart = SessionLog(status=SessionLog.START)  # TensorBoard forgets from this step on
            self._board.write_event(Event(step=restored + 1, session_log=restart))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """JSON has no NaN, so the values of a skipped step may be null."""
        finite = {name: value for name, value in values.items() if math.isfinite(value)}
        ordered = {"step": step, "loss": None, **dict.fromkeys(values), **finite}
        with self._explained():
            self._file.write(json.dumps(ordered).encode() + b"\n")
            self._file.flush()
        tags = (f"val/{name[4:]}" if name[:4] == "val_" else f"train/{name}" for name in finite)
        self._show(step, map(summary.scalar, tags, finite.values()))

    def speed(self, step: int, seconds: float, waiting: float) -> None:
        """Timings go to TensorBoard alone, so that a repeated run repeats `metrics.jsonl`."""
        tags = ("speed/seconds_per_step", "speed/share_waiting_for_data")
        self._show(step, map(summary.scalar, tags, (seconds, waiting)))

    def pictures(self, step: int, pictures: Mapping[str, Float[np.ndarray, "h w ..."]]) -> None:
        for name, values in pictures.items():
            picture = (colour_inverse_depth if name.endswith("inverse_depth") else to_uint8)(values)
            self._show(step, [summary.image(f"train/{name}", picture, dataformats="HWC")])

    def close(self) -> None:
        for log in (self._file, self._board):
            with contextlib.suppress(OSError):  # only what has already failed is unwritten
                log.close()

    def _show(self, step: int, summaries: Iterable[Any]) -> None:
        with self._explained():
            for each in summaries:
                self._board.write_event(Event(wall_time=time.time(), step=step, summary=each))
            self._board.flush()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise cannot_write(f"the logs in {self._workdir}", error) from error
