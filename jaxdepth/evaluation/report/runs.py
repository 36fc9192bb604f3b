"""What a report reads from each run."""

import collections
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxdepth.runtime.errors import InputError
from jaxdepth.storage.checkpoints import saved_steps
from jaxdepth.storage.formats import read_record
from jaxdepth.storage.models import find_model, local_copy, model_record
from jaxdepth.storage.scenes import Scene, kept_scenes
from jaxdepth.storage.scores import kept_scores
from jaxdepth.storage.transformers_folder import is_transformers


class Run(NamedTuple):
    name: str
    model: Path | None  # None before the first checkpoint
    record: dict[str, Any]
    log: list[dict[str, float]]
    kept: list[dict[str, Any]]  # `evaluate`'s results for the model, one for each protocol
    scenes: Sequence[Scene] = ()


def read_runs(paths: Sequence[Path]) -> list[Run]:
    """A run is known by its folder's name, or by its whole path if two share one."""
    unique = {path.resolve(): path for path in paths}
    counts = collections.Counter(path.name for path in unique)
    return [
        _read_run(
            local_copy(path if path.exists() else given),
            path.name if counts[path.name] == 1 else str(given),
        )
        for path, given in unique.items()
    ]


def _read_run(path: Path, name: str) -> Run:
    if (path / "config.json").is_file() and not (saved_steps(path) or is_transformers(path)):
        return Run(name, None, read_record(path / "config.json"), _read_log(path), [])
    model = find_model(path)
    record, workdir = model_record(model), model.parent.parent
    if model.is_file() or is_transformers(model) or not (workdir / "config.json").is_file():
        return Run(name, model, record, [], [])
    merged: dict[str, dict[str, Any]] = {}
    for result in kept_scores(workdir, record["step"]):
        key = json.dumps(result["protocol"])
        cells = merged.get(key, {}).get("corruptions", {})
        for corruption, row in result.get("corruptions", {}).items():
            cells[corruption] = cells.get(corruption, {}) | row
        merged[key] = result | {"corruptions": cells}
    name = f"{workdir.name} at step {name}" if path == model and name.isdecimal() else name
    return Run(name, model, record, _read_log(workdir), list(merged.values()), kept_scenes(workdir))


def _read_log(workdir: Path) -> list[dict[str, float]]:
    file = workdir / "metrics.jsonl"
    # A run that is still going may be in the middle of its last line.
    lines = file.read_bytes().split(b"\n")[:-1] if file.is_file() else []
    try:
        return [json.loads(line) for line in lines if line.strip()]
    except ValueError as error:
        raise InputError(f"{file} is damaged: {error}") from error
