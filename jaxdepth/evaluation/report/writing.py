"""Gather runs, comparisons and reconstructions, and write their report."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxdepth.evaluation.benchmark import Benchmark
from jaxdepth.evaluation.evaluator import evaluate_model
from jaxdepth.evaluation.report import comparison_table
from jaxdepth.evaluation.report.gallery import draw_gallery
from jaxdepth.evaluation.report.page import render_page
from jaxdepth.evaluation.report.runs import Run, read_runs
from jaxdepth.evaluation.report.score_table import ScoreTable
from jaxdepth.evaluation.robustness import summarise
from jaxdepth.inference.loading import load
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.logs import get_logger
from jaxdepth.runtime.writing import check_output_file, whole_file
from jaxdepth.storage.scenes import SUMMARY, read_scene

log = get_logger(__name__)


def write_report(
    paths: Sequence[Path], out: Path, *, data: str | None = None, split: str = "test"
) -> None:
    """Write one HTML page that compares runs.

    Args:
        paths: work folders, models, and the folders that `compare` and `reconstruct` wrote.
        out: the file to write.
        data: the frames on which every model is scored and drawn. By default, it is the first
            run's training data.
        split: the split of that data.
    """
    check_output_file(out)
    scene_folders = [path for path in paths if (path / SUMMARY).is_file()]
    comparison_folders = [path for path in paths if (path / comparison_table.FILE).is_file()]
    others = (*scene_folders, *comparison_folders)
    runs = read_runs([p for p in paths if p not in others or (p / "config.json").exists()])

    comparisons = []
    for folder in comparison_folders:
        comparisons += comparison_table.text_tables(comparison_table.read_rows(folder))
    scenes = [*map(read_scene, scene_folders), *(scene for run in runs for scene in run.scenes)]
    distinct_scenes = {str(scene.summary): scene for scene in scenes}

    benchmark = Benchmark(data, split) if data else _open_training_data(runs, split)
    galleries = {}
    new_results = {}
    for run in runs:
        if benchmark and run.model:
            model = load(run.model)
            scoring = benchmark.scoring(model.kind)
            evaluation = evaluate_model(model, benchmark.frames, scoring, f"Scoring {run.name}")
            galleries[run.name] = draw_gallery(model, benchmark.frames, scoring, evaluation)
            new_results[run.name] = benchmark.describe([evaluation], scoring)

    page = render_page(
        runs=runs,
        tables=_score_tables(runs, new_results),
        galleries=galleries,
        scenes=list(distinct_scenes.values()),
        comparisons=comparisons,
    )
    with whole_file(out) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def _open_training_data(runs: Sequence[Run], split: str) -> Benchmark | None:
    """Open the training data of the first run that names any, if it can still be scored."""
    specs = [run.record["data"]["train"] for run in runs if "data" in run.record]
    if not specs:
        return None
    try:
        return Benchmark(specs[0], split)
    except InputError as error:  # the data has moved, or has no labels
        log.warning(f"The report shows no frames. Give --data for them. {error}")
        return None


def _score_tables(
    runs: Sequence[Run], new_results: Mapping[str, dict[str, Any]]
) -> list[ScoreTable]:
    """Return a table for each protocol. A new score wins over one that `evaluate` kept."""
    by_protocol: dict[str, dict[str, dict[str, Any]]] = {}
    for run in runs:
        results = list(run.results)
        if run.name in new_results:
            results.insert(0, new_results[run.name])
        for result in results:
            if result.get("corruptions"):  # it may be merged from several, so summarise it anew
                seen = run.record.get("seen_corruptions", ())
                result = result | summarise(result, result["corruptions"], seen)
            rows = by_protocol.setdefault(json.dumps(result["protocol"]), {})
            rows[run.name] = result | rows.get(run.name, {})
    return [ScoreTable(rows) for rows in by_protocol.values()]
