"""Average a comparison's results over seeds, into the rows of its table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxdepth.evaluation.report.comparison_table import SCORES
from jaxdepth.sweeps.intervals import paired_interval, scenes_of

Result = Mapping[str, Any]  # of one model on one test set, as `Benchmark.score_model` gives it
Row = dict[str, Any]


def table_rows(results: Mapping[str, Sequence[Result | None]]) -> list[Row]:
    """Return the rows for one test set: one for each condition of each entry.

    `results` has a result for each seed of each entry, or None where training diverged. Its first
    entry is the baseline.
    """
    finished = {label: list(filter(None, by_seed)) for label, by_seed in results.items()}
    baseline_label = next(iter(finished))
    baseline = [_by_condition(result) for result in finished[baseline_label]]
    any_result = next((by_seed[0] for by_seed in finished.values() if by_seed), {})

    rows = []
    for condition in _by_condition(any_result):
        for label, by_seed in finished.items():
            row: Row = {"name": label, "condition": condition, "seeds": len(by_seed)}
            row["diverged"] = len(results[label]) - len(by_seed)
            if by_seed:
                scores = [_by_condition(result)[condition] for result in by_seed]
                row["align"] = by_seed[0]["protocol"]["align"]
                row |= _over_seeds(scores, _score_names(by_seed[0]))
            if by_seed and baseline and label != baseline_label:
                baseline_scores = [by_condition[condition] for by_condition in baseline]
                row |= _difference(scores, baseline_scores, by_seed[0]["frames"])
            rows.append(row)
    return rows


def _score_names(result: Result) -> list[str]:
    return [*SCORES, *result.get("custom_metrics", ())]


def _by_condition(result: Result) -> dict[str, Result]:
    """Return the scores of the clean frames, the mean over the corruptions, and each of those."""
    corrupted = {}
    for name, by_severity in result.get("corruptions", {}).items():
        for severity, scores in by_severity.items():
            corrupted[f"{name} {severity}"] = scores
    if len(corrupted) < 2:
        return {"clean": result, **corrupted}

    all_scores = list(corrupted.values())
    mean = {}
    for name in (*_score_names(result), "by_frame"):
        if all(name in scores for scores in all_scores):
            mean[name] = np.mean([scores[name] for scores in all_scores], axis=0)
    mean["blind"] = {"abs_rel": np.mean([scores["blind"]["abs_rel"] for scores in all_scores])}
    return {"clean": result, "corrupted": mean, **corrupted}


def _over_seeds(by_seed: Sequence[Result], names: Sequence[str]) -> Row:
    """Return the mean and the standard deviation of each score, and the mean blind control."""
    row: Row = {}
    for name in names:
        values = [scores[name] for scores in by_seed if name in scores]
        if values:
            row[name] = float(np.mean(values))
            row[f"{name}_deviation"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
    row["blind_abs_rel"] = float(np.mean([scores["blind"]["abs_rel"] for scores in by_seed]))
    return row


def _difference(
    by_seed: Sequence[Result], baseline_by_seed: Sequence[Result], frame_names: Sequence[str]
) -> Row:
    """Return the AbsRel minus the baseline's, and its 95% interval."""
    errors = np.array([scores["by_frame"] for scores in by_seed])
    baseline_errors = np.array([scores["by_frame"] for scores in baseline_by_seed])
    low, high = paired_interval(errors, baseline_errors, scenes_of(frame_names))
    return {"difference": float(errors.mean() - baseline_errors.mean()), "low": low, "high": high}
