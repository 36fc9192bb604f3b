"""Orbax checkpoints: the run's `record`, the depth `model`, and the rest of `training`."""

import math
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxdepth.errors import InputError
from jaxdepth.formats import read_record
from jaxdepth.models.arrays import Arrays
from jaxdepth.training.state import TrainState

_MODEL = "depth."


def saved_steps(workdir: Path) -> list[int]:
    """The finished checkpoints, oldest first. Orbax gives a folder its plain name last."""
    return sorted(int(p.name) for p in workdir.glob("checkpoints/*") if p.name.isdecimal())


def find_checkpoint(model: Path) -> Path:
    """The newest checkpoint of a work folder, or `model` itself if it is one."""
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


def depth_arrays(state: TrainState, frozen: Arrays) -> Arrays:
    """The arrays of the depth network, under its own names."""
    arrays = state.params | state.stats | frozen
    return {k.removeprefix(_MODEL): v for k, v in arrays.items() if k.startswith(_MODEL)}


def _items(state: TrainState, frozen: Arrays) -> dict[str, dict[str, Any]]:
    """What is stored. The teacher is not: it never changes, and prediction does without it."""
    rest = {k: v for k, v in (state.params | state.stats).items() if not k.startswith(_MODEL)}
    training = {"step": state.step, "arrays": rest, "mu": state.mu, "nu": state.nu}
    return {"model": depth_arrays(state, frozen), "training": training}


def read_item(checkpoint: Path, item: str, like: dict[str, Any]) -> dict[str, Any]:
    """Reads arrays to the host, whatever devices saved them."""
    target = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), like)
    try:
        with ocp.StandardCheckpointer() as reader:
            return reader.restore(checkpoint.resolve() / item, target)
    except Exception as error:  # Orbax and TensorStore raise many kinds, plain Exception included
        cause = str(error).partition("\n")[0][:300]
        raise InputError(
            f"The checkpoint {checkpoint} is damaged or incomplete ({cause}). Copy it again, or "
            "move it away to use the one before."
        ) from error


def restore(checkpoint: Path, state: TrainState, frozen: Arrays) -> tuple[TrainState, Arrays]:
    """`state` and `frozen` with their stored values."""
    model, training = (read_item(checkpoint, *item) for item in _items(state, frozen).items())
    arrays = training["arrays"] | {_MODEL + name: value for name, value in model.items()}
    params, stats = ({name: arrays[name] for name in part} for part in (state.params, state.stats))
    frozen = {name: arrays.get(name, value) for name, value in frozen.items()}
    return TrainState(training["step"], params, stats, training["mu"], training["nu"]), frozen


class CheckpointWriter:
    """Saves in the background. It keeps the two newest, and the one with the least AbsRel."""

    def __init__(self, workdir: Path, record: dict[str, Any]) -> None:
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
        )
        self._record = record
        self._manager = ocp.CheckpointManager(workdir.resolve() / "checkpoints", options=options)

    def save(self, step: int, state: TrainState, frozen: Arrays, abs_rel: float | None) -> None:
        items = {name: ocp.args.StandardSave(tree) for name, tree in _items(state, frozen).items()}
        record = ocp.args.JsonSave({**self._record, "step": step})
        metrics = {} if abs_rel is None else {"abs_rel": abs_rel}
        self._manager.save(
            step, args=ocp.args.Composite(record=record, **items), metrics=metrics, force=True
        )

    def best_step(self) -> int | None:
        """The checkpoint with the least validation AbsRel. Among equals, the newest."""
        return self._manager.best_step()

    def close(self) -> None:
        """Waits for the last save."""
        self._manager.close()
