"""`jaxdepth.evaluate`."""

import json
from pathlib import Path
from typing import Any

from jaxdepth.data.samples import Alignment
from jaxdepth.data.survey import checking_share
from jaxdepth.evaluation.benchmark import Benchmark
from jaxdepth.inference.loading import load
from jaxdepth.inference.model import Model
from jaxdepth.runtime import cluster


def evaluate(
    model: Model | str | Path,
    data: str,
    split: str = "test",
    *,
    corruptions: str | None = None,
    severities: str | None = None,
    align: Alignment | None = None,
    max_depth: float | None = None,
) -> dict[str, Any]:
    """What `jaxdepth evaluate --json` writes. The keywords are that command's flags."""
    flags: dict[str, Any] = {"corruptions": corruptions, "severities": severities}
    flags |= {"align": align, "max_depth": max_depth}
    with checking_share(*cluster.share()):
        benchmark = cluster.together(lambda: Benchmark(data, split, **flags))
    opened = model if isinstance(model, Model) else cluster.together(lambda: load(model))
    return json.loads(json.dumps(benchmark.score_model(opened) | {"model": str(model)}))
