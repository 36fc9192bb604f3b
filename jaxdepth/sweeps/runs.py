"""Training and scoring each entry of a comparison, unless its folder has that already."""

import hashlib
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from jaxdepth.evaluation.benchmark import Benchmark
from jaxdepth.inference.loading import load
from jaxdepth.inference.model import Model
from jaxdepth.models.arrays import arrays_of
from jaxdepth.runtime import cluster
from jaxdepth.runtime.errors import Diverged
from jaxdepth.runtime.writing import write_json
from jaxdepth.storage.formats import FORMAT_VERSION, read_record
from jaxdepth.sweeps.entries import Entry
from jaxdepth.sweeps.worker import search, search_ranges
from jaxdepth.training.config.recipes import recipe
from jaxdepth.training.loop import train
from jaxdepth.training.plan import Specs


class Training(NamedTuple):
    data: Specs
    val_data: Specs | None
    seeds: int
    trials: int  # of a search for each seed, whose winner is scored; 0 for none


def models_of(entry: Entry, training: Training, workdir: Path) -> Iterator[Model | None]:
    """One for each seed, or None where it diverged. Seeds of one entry share a compiled step."""
    if entry.settings is None:
        yield cluster.together(lambda: load(entry.source))
        return
    for offset in range(training.seeds):
        config = recipe(entry.source, entry.settings)
        config.seed += offset
        folder = workdir / "runs" / entry.folder / f"seed={config.seed}"
        if cluster.leads():
            print(f"\n{entry.label}, seed {config.seed}", file=sys.stderr, flush=True)
        try:
            yield _trained(config, training, folder)
        except Diverged as error:
            if cluster.leads():
                print(error, file=sys.stderr)
            yield None


def _trained(config: ConfigDict, training: Training, folder: Path) -> Model | None:
    data, val_data, _, trials = training
    if not trials:
        return train(config, data, folder, val_data=val_data)
    ranges = search_ranges(config)
    best = search(config, data, folder, ranges=ranges, trials=trials, val_data=val_data)[0]
    return cluster.together(lambda: load(best.workdir)) if best.scores else None


def scores_of(model: Model, benchmarks: Sequence[Benchmark], workdir: Path) -> list[dict[str, Any]]:
    """They are kept under the weights' digest, so a model is scored once for each protocol."""
    weights, results = hashlib.sha256(), []
    for _, array in sorted(arrays_of(model.network()).items()):
        weights.update(np.ascontiguousarray(array).data)
    for each in benchmarks:
        frames = (each.data, each.split, list(each.frames.names), each.conditions)
        protocol = json.dumps(
            [weights.hexdigest(), model.size, frames, repr(each.scoring(model.kind))]
        )
        file = workdir / "scores" / f"{hashlib.sha256(protocol.encode()).hexdigest()[:20]}.json"
        results.append(_kept_or_scored(file, model, each))
    return results


def _kept_or_scored(file: Path, model: Model, benchmark: Benchmark) -> dict[str, Any]:
    if kept := cluster.on_leader(lambda: read_record(file) if file.exists() else None):
        return kept
    result = {"format_version": FORMAT_VERSION} | benchmark.score_model(model, by_frame=True)
    cluster.on_leader(lambda: write_json(file, result))
    return json.loads(json.dumps(result))
