"""Render the report: one HTML file, with no script and no link to anything else."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import matplotlib
import numpy as np
from PIL import Image

import jaxdepth
from jaxdepth.evaluation.report import comparison_table
from jaxdepth.evaluation.report.curves import draw_curves, run_colour
from jaxdepth.evaluation.report.gallery import ERROR_COLOURS, WORST_ERROR, Gallery, Picture
from jaxdepth.evaluation.report.runs import Run
from jaxdepth.evaluation.report.score_table import ScoreTable
from jaxdepth.formats.images import read_image
from jaxdepth.storage.scenes import Scene


def render_page(
    *,
    runs: Sequence[Run] = (),
    tables: Sequence[ScoreTable] = (),
    galleries: Mapping[str, Gallery] | None = None,
    scenes: Sequence[Scene] = (),
    comparisons: Sequence[comparison_table.TextTable] = (),
) -> str:
    """Return the page's HTML. A section that has nothing to show is left out."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxdepth.evaluation.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["jpeg"] = _jpeg_url
    environment.filters["svg"] = lambda svg: _data_url("svg+xml", svg)
    return environment.get_template("page.html").render(
        version=jaxdepth.__version__,
        runs=runs,
        colours={run.name: run_colour(index) for index, run in enumerate(runs)},
        differences=_differing_settings(runs),
        curves=draw_curves([run.log for run in runs]),
        tables=tables,
        galleries=galleries,
        comparisons=comparisons,
        comparison_note=comparison_table.NOTE,
        scenes=[(scene.summary, read_image(scene.picture)) for scene in scenes],
        error_colours=[matplotlib.colors.to_hex(ERROR_COLOURS(x)) for x in np.linspace(0, 1, 9)],
        worst_error=WORST_ERROR,
    )


def _differing_settings(runs: Sequence[Run]) -> dict[str, list[Any]]:
    """Return every run's value for each key on which two runs differ."""
    settings_by_run = [run.settings for run in runs]
    differences = {}
    for key in dict.fromkeys(key for settings in settings_by_run for key in settings):
        stated = {str(settings[key]) for settings in settings_by_run if key in settings}
        if len(stated) > 1:
            differences[key] = [settings.get(key, "") for settings in settings_by_run]
    return differences


def _jpeg_url(picture: Picture) -> str:
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "JPEG", quality=85, subsampling=0)
    return _data_url("jpeg", file.getvalue())


def _data_url(image_type: str, content: bytes) -> str:
    return f"data:image/{image_type};base64,{base64.b64encode(content).decode()}"
