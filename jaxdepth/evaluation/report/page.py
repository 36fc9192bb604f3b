"""The report: one HTML file with no script and no link to anything else."""

import base64
import dataclasses
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import matplotlib
import numpy as np
from PIL import Image

import jaxdepth
from jaxdepth.evaluation.benchmark import Benchmark
from jaxdepth.evaluation.corruptions.suite import CORRUPTIONS
from jaxdepth.evaluation.evaluator import Track
from jaxdepth.evaluation.report import comparisons as compared
from jaxdepth.evaluation.report.curves import draw_curves, run_colour
from jaxdepth.evaluation.report.frames import ERROR_COLOURS, WORST_ERROR, Picture, gallery
from jaxdepth.evaluation.report.runs import Run
from jaxdepth.evaluation.robustness import summarise
from jaxdepth.formats.images import read_image
from jaxdepth.storage.scenes import Scene
from jaxdepth.training.config.recipes import flatten

_COLUMNS = ("abs_rel", "sq_rel", "rmse", "rmse_log", "delta1", "delta2", "delta3")
_HIGHER = ("delta1", "delta2", "delta3", "boundary_f1")  # is better


def render_page(
    runs: Sequence[Run],
    benchmark: Benchmark | None,
    track: Track = iter,
    scenes: Sequence[Scene] = (),
    comparisons: Sequence[Sequence[Mapping[str, Any]]] = (),
) -> str:
    """Scores and draws each model on `benchmark`, beside what `evaluate` has kept for it."""
    tables: dict[str, dict[str, dict[str, Any]]] = {}  # protocol -> run -> result
    galleries = {}
    for run in runs:
        results = list(run.kept)
        if benchmark and run.model:
            model = jaxdepth.load(run.model)
            scoring = benchmark.scoring(model.kind)
            galleries[run.name] = gallery(model, benchmark.frames, scoring, track)
            found = galleries[run.name].result
            where = {"data": benchmark.data, "split": benchmark.split}
            extras = {"count": found.count, "blind": found.blind}
            results.insert(
                0, found.scores | extras | {"protocol": where | dataclasses.asdict(scoring)}
            )
        for result in results:
            if result.get("corruptions"):
                seen = run.record.get("seen_corruptions", ())
                result = result | summarise(result, result["corruptions"], seen)
            table = tables.setdefault(json.dumps(result["protocol"]), {})
            table[run.name] = result | table.get(run.name, {})

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxdepth.evaluation.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"jpeg": _jpeg, "svg": lambda svg: _data_url("svg+xml", svg)}
    return environment.get_template("page.html").render(
        version=jaxdepth.__version__,
        runs=runs,
        colours={run.name: run_colour(index) for index, run in enumerate(runs)},
        differences=_differences(runs),
        curves=draw_curves([run.log for run in runs]),
        tables=[_table(rows) for rows in tables.values()],
        galleries=galleries,
        comparisons=[table for rows in comparisons for table in compared.tables(rows)],
        compared=compared,
        scenes=[
            (scene.summary, read_image(scene.picture))
            for scene in {
                str(s.summary): s for s in (*scenes, *(s for r in runs for s in r.scenes))
            }.values()
        ],
        error_colours=[matplotlib.colors.to_hex(ERROR_COLOURS(x)) for x in np.linspace(0, 1, 9)],
        worst_error=WORST_ERROR,
    )


def _differences(runs: Sequence[Run]) -> dict[str, list[Any]]:
    settings = [flatten(run.record["settings"]) for run in runs]
    rows = {key: [each.get(key, "") for each in settings] for one in settings for key in one}
    return {key: values for key, values in rows.items() if len(set(map(str, values))) > 1}


def _table(rows: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """One protocol's results. Its heat maps share their rows, columns and colours."""
    corrupted = {name: row for name, row in rows.items() if row.get("corruptions")}
    cells = [
        (corruption, severity, scores["abs_rel"])
        for row in corrupted.values()
        for corruption, by_severity in row["corruptions"].items()
        for severity, scores in by_severity.items()
    ]
    values = [cell[2] for cell in cells] + [row["abs_rel"] for row in corrupted.values()]

    def shade(value: float) -> str:
        share = (value - min(values)) / (max(values) - min(values) or 1)
        background = matplotlib.colors.to_hex(ERROR_COLOURS(float(share)))
        return f"background: {background}; color: {'white' if share > 0.65 else 'black'}"

    edges = ["boundary_f1"] if all("boundary_f1" in row for row in rows.values()) else []
    return {
        "protocol": next(iter(rows.values()))["protocol"],
        "rows": rows,
        "best": {
            column: (max if column in _HIGHER else min)(r[column] for r in rows.values())
            for column in (*_COLUMNS, *edges)
        },
        "corrupted": corrupted,
        "corruptions": [name for name in CORRUPTIONS if name in {cell[0] for cell in cells}],
        "severities": sorted({cell[1] for cell in cells}),
        "shade": shade,
    }


def _jpeg(picture: Picture) -> str:
    Image.fromarray(picture).save(file := io.BytesIO(), "JPEG", quality=85, subsampling=0)
    return _data_url("jpeg", file.getvalue())


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
