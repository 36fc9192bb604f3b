"""Score a comparison's models once, and keep the results in its work folder."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdepth.evaluation.benchmark import Benchmark
from jaxdepth.evaluation.custom_metrics import METRICS
from jaxdepth.inference.model import Model
from jaxdepth.runtime import cluster
from jaxdepth.runtime.writing import write_json
from jaxdepth.storage.formats import read_versioned
from jaxdepth.storage.scores import SCORES_VERSION


def score_once(
    model: Model, benchmarks: Sequence[Benchmark], workdir: Path
) -> list[dict[str, Any]]:
    """Return the model's result on each benchmark, from `workdir` if it is there already.

    A result is known by the weights, the frames, the protocol and the names of users' metrics.
    """
    weights = hashlib.sha256()
    for name in sorted(model.arrays):
        weights.update(np.ascontiguousarray(model.arrays[name]).data)
    results = []
    for benchmark in benchmarks:
        frames = [benchmark.data, benchmark.split, list(benchmark.frames.names)]
        key = [
            weights.hexdigest(),
            model.size,
            [*frames, benchmark.conditions],
            repr(benchmark.scoring(model.kind)),
            *sorted(METRICS),
        ]
        digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()
        results.append(_read_or_score(workdir / "scores" / f"{digest[:20]}.json", model, benchmark))
    return results


def _read_or_score(file: Path, model: Model, benchmark: Benchmark) -> dict[str, Any]:
    stored = cluster.on_leader(lambda: file.exists() and read_versioned(file, SCORES_VERSION))
    if stored:
        return stored
    result = {"format_version": SCORES_VERSION}
    result |= benchmark.score_model(model, "Scoring", by_frame=True)
    cluster.on_leader(lambda: write_json(file, result))
    return json.loads(json.dumps(result))  # as a repeated command will read it
