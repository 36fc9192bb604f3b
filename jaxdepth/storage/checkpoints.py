"""Orbax checkpoints: the run's `record`, the depth `model`, and the rest of `training`.

One process writes a whole checkpoint, and any reads it alone. These models fit one host, and a save
then needs no other process to stay alive.
"""

import contextlib
import math
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from jaxdepth.models.arrays import Arrays
from jaxdepth.runtime import cluster
from jaxdepth.runtime.errors import InputError, cannot_write
from jaxdepth.storage.formats import read_record
from jaxdepth.storage.orbax_noise import silence_repeats

Items = dict[str, dict[str, Any]]  # the trees `model` and `training`


def saved_steps(workdir: Path) -> list[int]:
    """The finished checkpoints, oldest first. Orbax gives a folder its plain name last."""
    return sorted(int(p.name) for p in workdir.glob("checkpoints/*") if p.name.isdecimal())


def check_path(folder: Path) -> None:
    """Orbax would put a checkpoint's arrays in one place and the rest of it in another."""
    if "\\" in str(folder.resolve()):
        raise InputError(
            f"{folder.resolve()} cannot hold checkpoints, because Orbax takes a backslash for a "
            "slash. Use a path without one."
        )


def find_checkpoint(model: Path) -> Path:
    """The newest checkpoint of a work folder, or `model` itself if it is one."""
    check_path(model)
    if (model / "record").is_dir():
        return model
    if steps := saved_steps(model):
        return model / "checkpoints" / str(steps[-1])
    if (model / "config.json").is_file() and (model / "metrics.jsonl").is_file():
        raise InputError(f"{model} has no checkpoint yet. Train it up to `checkpoint_every` steps.")
    state = "holds no checkpoint" if model.exists() else "does not exist"
    raise InputError(
        f"{model} {state}. Give a work folder, one of its checkpoints/STEP folders, or a "
        "safetensors model."
    )


def checkpoint_record(checkpoint: Path) -> dict[str, Any]:
    """The record of the run, as it was when the checkpoint was saved."""
    return read_record(checkpoint / "record" / "metadata")


def all_arrays(items: Items) -> Arrays:
    """Of every stored network, each under its name."""
    return items["training"]["arrays"] | {f"depth.{k}": v for k, v in items["model"].items()}


def _alone() -> ocp.options.MultiprocessingOptions:
    index = cluster.share()[0]
    return ocp.options.MultiprocessingOptions(primary_host=index, active_processes={index})


def _checksum(arrays: dict[str, Any]) -> int:
    """Orbax finds a missing or short file, but not a changed byte."""
    total = 0
    for array in jax.tree.leaves(arrays):
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return total


def read_item(checkpoint: Path, item: str) -> dict[str, Any]:
    """Reads arrays to the host, whatever devices saved them."""
    silence_repeats()
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=_alone())
    try:
        with ocp.Checkpointer(handler, multiprocessing_options=_alone()) as reader:
            stored = handler.metadata(folder := epath.Path(checkpoint.resolve() / item)).tree
            target = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), stored)
            arrays = reader.restore(folder, ocp.args.StandardRestore(target))
        checksum = checkpoint_record(checkpoint).get("checksums", {}).get(item)
        if checksum not in (None, _checksum(arrays)):
            raise ValueError("its arrays do not match their checksum")
    except Exception as error:  # Orbax and TensorStore raise many kinds, plain Exception included
        cause = str(error).partition("\n")[0][:300]
        raise InputError(
            f"The checkpoint {checkpoint} is damaged or incomplete ({cause}). Copy it again, or "
            "name an earlier one."
        ) from error
    return arrays


def read_items(checkpoint: Path) -> Items:
    return {item: read_item(checkpoint, item) for item in ("model", "training")}


def is_intact(checkpoint: Path) -> bool:
    try:
        read_items(checkpoint)
    except InputError:
        return False
    return True


def read_newest(workdir: Path, warn: Callable[[str], None]) -> Items:
    """The newest intact checkpoint. Damaged ones after it move to `damaged/`."""
    damaged: dict[Path, InputError] = {}
    for step in reversed(saved_steps(workdir)):
        try:
            items = read_items(checkpoint := workdir / "checkpoints" / str(step))
        except InputError as error:
            damaged[checkpoint] = error
            continue
        for checkpoint, failure in damaged.items():
            (workdir / "damaged").mkdir(exist_ok=True)
            moved = checkpoint.replace(
                tempfile.mkdtemp("", f"{checkpoint.name}-", workdir / "damaged")
            )
            cause = str(failure.__cause__).partition("\n")[0][:200]
            warn(
                f"Checkpoint {checkpoint.name} is damaged ({cause}), so step {step} is used "
                f"instead. It is now {moved}."
            )
        return items
    raise InputError(f"No checkpoint of {workdir} can be read. {next(iter(damaged.values()))}")


class CheckpointWriter:
    """Saves in the background. It keeps the two newest, and the one with the least AbsRel."""

    def __init__(
        self, workdir: Path, record: dict[str, Any], after: Callable[[], None] | None = None
    ) -> None:
        """`after` is called in the background, once each checkpoint is whole."""

        def abs_rel(metrics: dict[str, float]) -> float:
            return metrics.get("abs_rel", math.inf)

        policies = ocp.checkpoint_managers
        best = policies.BestN(
            get_metric_fn=abs_rel, reverse=True, n=1, keep_checkpoints_without_metrics=False
        )
        options = ocp.CheckpointManagerOptions(
            best_fn=abs_rel,
            best_mode="min",
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(2), best]),
            cleanup_tmp_directories=True,
            create=False,
            multiprocessing_options=_alone(),
        )
        self._record, self._folder, self._failed = record, workdir.resolve() / "checkpoints", False
        self._after, self._thread = after, ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None
        self._folder.mkdir(exist_ok=True)
        silence_repeats()
        handlers = {
            name: ocp.StandardCheckpointHandler(multiprocessing_options=_alone())
            for name in ("model", "training")
        }
        self._manager = ocp.CheckpointManager(
            self._folder,
            options=options,
            item_handlers={"record": ocp.JsonCheckpointHandler(), **handlers},
        )

    def save(
        self,
        step: int,
        arrays: Items,
        abs_rel: float | None,
        notes: Mapping[str, Any] | None = None,
    ) -> None:
        """It waits only for the arrays to reach the host, and for the save before.

        `notes` join the record.
        """
        self.wait()
        self._record = {**self._record, **(notes or {})}
        self._saving = self._thread.submit(self._write, step, jax.device_get(arrays), abs_rel)

    def _write(self, step: int, trees: Items, abs_rel: float | None) -> None:
        checksums = {name: _checksum(tree) for name, tree in trees.items()}
        items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        record = ocp.args.JsonSave({**self._record, "step": step, "checksums": checksums})
        metrics = {} if abs_rel is None else {"abs_rel": abs_rel}
        with self._explained():
            self._manager.save(
                step, args=ocp.args.Composite(record=record, **items), metrics=metrics, force=True
            )
            self._manager.wait_until_finished()
            if self._after:
                self._after()

    def check(self) -> None:
        """Raises if the save in the background has failed."""
        if self._saving and self._saving.done():
            self.wait()

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def best_step(self) -> int | None:
        """The checkpoint with the least validation AbsRel. Among equals, the newest."""
        return self._manager.best_step()

    def close(self) -> None:
        """Waits for the last save."""
        self._thread.shutdown()
        self.wait()
        if not self._failed:
            with self._explained():
                self._manager.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # as in `read_item`
            self._failed = True
            raise cannot_write(f"a checkpoint in {self._folder}", error) from error
