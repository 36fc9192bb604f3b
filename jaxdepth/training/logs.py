"""A run's two logs: `metrics.jsonl` and TensorBoard's events."""

import contextlib
import json
import math
import sys
import time
from collections.abc import Iterator, Mapping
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
    """Both logs, opened to continue after step `done`. What came after that step is dropped.

    Events are written at once. On a full disk, `SummaryWriter`'s thread dies and its queue hangs.

    Attributes:
        last: the last line of `metrics.jsonl` that was kept.
    """

    def __init__(self, workdir: Path, done: int) -> None:
        self.last: dict[str, Any] = {}
        self._workdir = workdir
        self._file = (workdir / "metrics.jsonl").open("a+b")
        self._drop_lines_after(done)
        with self._explaining_failure():
            self._events = EventsWriter(str(workdir.absolute() / "events"))
            restart = SessionLog(status=SessionLog.START)  # TensorBoard forgets from this step on
            self._events.write_event(Event(step=done + 1, session_log=restart))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Log a step's values. JSON has no NaN, so those of a skipped step may be null."""
        finite = {name: value for name, value in values.items() if math.isfinite(value)}
        line = {"step": step, "loss": None, **dict.fromkeys(values), **finite}
        with self._explaining_failure():
            self._file.write(json.dumps(line).encode() + b"\n")
            self._file.flush()
        self._write_events(step, [summary.scalar(_tag(name), finite[name]) for name in finite])

    def speed(self, step: int, seconds: float, waiting: float) -> None:
        """Log timings to TensorBoard alone, so that a repeated run repeats `metrics.jsonl`."""
        summaries = [
            summary.scalar("speed/seconds_per_step", seconds),
            summary.scalar("speed/share_waiting_for_data", waiting),
        ]
        self._write_events(step, summaries)

    def picture(self, step: int, name: str, values: Float[np.ndarray, "h w ..."]) -> None:
        """Log a map or an image to TensorBoard."""
        draw = colour_inverse_depth if name.endswith("inverse_depth") else to_uint8
        self._write_events(step, [summary.image(f"train/{name}", draw(values), dataformats="HWC")])

    def close(self) -> None:
        """Close both logs."""
        for file in (self._file, self._events):
            with contextlib.suppress(OSError):  # only what has already failed is unwritten
                file.close()

    def _drop_lines_after(self, step: int) -> None:
        self._file.seek(0)
        kept_bytes = 0
        for line in self._file:
            if not line.endswith(b"\n"):  # the run was killed while it wrote this
                break
            if line.strip():
                values = json.loads(line)
                if values["step"] > step:
                    break
                self.last = values
            kept_bytes += len(line)
        self._file.truncate(kept_bytes)

    def _write_events(self, step: int, summaries: list[Any]) -> None:
        with self._explaining_failure():
            for content in summaries:
                self._events.write_event(Event(wall_time=time.time(), step=step, summary=content))
            self._events.flush()

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise cannot_write(f"the logs in {self._workdir}", error) from error


def _tag(name: str) -> str:
    """Return a value's name in TensorBoard."""
    return f"val/{name.removeprefix('val_')}" if name.startswith("val_") else f"train/{name}"
