"""Compare recipes and models: train each over seeds, score it, and write one table."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from jaxdepth.data.scoring import Alignment
from jaxdepth.data.specs import as_list
from jaxdepth.evaluation.benchmark import Benchmark, open_benchmark
from jaxdepth.evaluation.report import comparison_table
from jaxdepth.evaluation.report.page import render_page
from jaxdepth.inference.loading import load
from jaxdepth.inference.model import Model
from jaxdepth.runtime import cluster
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.locations import location
from jaxdepth.runtime.logs import get_logger
from jaxdepth.runtime.writing import check_output_folder, protect, write_json
from jaxdepth.storage.workdir import open_folder
from jaxdepth.sweeps.entries import Entry, parse_entries
from jaxdepth.sweeps.outputs import PLOT, as_csv, write_plot, write_text
from jaxdepth.sweeps.runs import SweepData, train_run
from jaxdepth.sweeps.search import PAPER_RATES, search
from jaxdepth.sweeps.search_record import read_search
from jaxdepth.sweeps.sensitivity import Panels, Point
from jaxdepth.sweeps.stored_scores import score_once
from jaxdepth.sweeps.table import Result, Row, table_rows
from jaxdepth.training.config.recipes import recipe, with_values
from jaxdepth.training.config.settings import read_settings

log = get_logger(__name__)

_OUTPUTS = (comparison_table.FILE, "table.md", "table.csv", "report.html", PLOT)
_NUMBER = r"\d*\.?\d+(e-?\d+)?"
# On one test set: for each entry's label, the result of each seed, or None where it diverged.
_Results = dict[str, list[Result | None]]


class Comparison(NamedTuple):
    """The result of `compare`."""

    rows: list[Row]  # one for each test set, condition and entry
    notes: list[str]  # caveats about the test sets and the models

    def to_json(self) -> dict[str, Any]:
        """Return the content of `compare.json`."""
        return {"format_version": comparison_table.VERSION, "rows": self.rows}


def compare(
    entries: Sequence[str],
    data: Any,
    workdir: str | Path,
    *,
    val_data: Any = None,
    seeds: int = 3,
    vary: Sequence[str] = (),
    trials: int = 0,
    test: Sequence[str] = (),
    split: str = "test",
    corruptions: str | None = None,
    severities: str | None = None,
    align: Alignment | None = None,
    overwrite: bool = False,
) -> Comparison:
    """Run or continue a comparison. Nothing that `workdir` holds is trained or scored again.

    Args:
        entries: each is `RECIPE[,key=value...]`, a model, or `key=value` for every recipe. The
            first recipe or model is the baseline.
        data: the training data, as for `train`.
        workdir: the folder for the runs, the scores and the tables.
        val_data: as for `train`.
        seeds: the number of runs of each recipe, counted up from its `seed`.
        vary: each is `key=a,b`. A recipe gets a row for every combination of the values.
        trials: if above 0, each run is the winner of a search with so many trials.
        test: the data to score on, as `SPEC[,split=NAME]`. By default, it is the first of `data`.
        split, corruptions, severities, align: as for `evaluate`.
        overwrite: whether to replace tables that jaxdepth did not write.
    """
    if seeds < 1 or trials < 0:
        raise InputError("--seeds must be at least 1, and --trials at least 0.")
    cluster.join()
    folder = location(workdir)
    check_output_folder(folder)
    if not overwrite:
        outputs = [folder / name for name in _OUTPUTS]
        protect(outputs, lambda _: bool(comparison_table.read_rows(folder)))
    parsed = cluster.together(lambda: parse_entries(entries, vary))
    # The test sets are opened first, so that a mistake in one wastes no training.
    protocol = {"corruptions": corruptions, "severities": severities, "align": align}
    benchmarks = [_open_test(spec, split, protocol) for spec in test or as_list(data)[:1]]

    results_by_test: list[_Results] = [{entry.label: [] for entry in parsed} for _ in benchmarks]
    for entry in parsed:
        for model in _models_of(entry, SweepData(data, val_data), folder, seeds, trials):
            scored = score_once(model, benchmarks, folder) if model else [None] * len(benchmarks)
            for results, result in zip(results_by_test, scored, strict=True):
                results[entry.label].append(result)

    comparison = _summarise(benchmarks, results_by_test)
    panels = _sensitivity_panels(parsed, results_by_test[0])
    cluster.on_leader(lambda: _write_outputs(comparison, panels, folder))
    return comparison


def _open_test(data: Any, split: str, protocol: Mapping[str, Any]) -> Benchmark:
    """Open a test set. A spec that ends with `,split=NAME` has a split of its own."""
    match = re.fullmatch(r"(.*),split=([^,]*)", data) if isinstance(data, str) else None
    if match:
        data, split = match.groups()
    benchmark = open_benchmark(data, split, **protocol)
    benchmark.remember_corruptions()
    return benchmark


def _models_of(
    entry: Entry, data: SweepData, workdir: Path, seeds: int, trials: int
) -> Iterator[Model | None]:
    """Yield a stored model, or a recipe's model for each seed, with None where it diverged."""
    if entry.overrides is None:
        yield cluster.together(lambda: load(entry.source))
        return
    config = recipe(entry.source, entry.overrides)
    first_seed = read_settings(config).run.seed
    for seed in range(first_seed, first_seed + seeds):
        name = f"{entry.label}, seed {seed}"
        log.info(f"\n{name}")
        seeded = with_values(config, {"seed": seed})
        path = workdir / "runs" / entry.folder / f"seed={seed}"
        if trials:
            yield _winner_of_search(seeded, data, path, trials, entry.sets("learning_rate"))
            continue
        with open_folder(path) as folder:
            model = train_run(name, folder, seeded, data)
        yield model


def _winner_of_search(
    config: ConfigDict, data: SweepData, workdir: Path, trials: int, has_fixed_rate: bool
) -> Model | None:
    begun = cluster.on_leader(lambda: read_search(workdir))
    searches_rate = "learning_rate" in begun["ranges"] if begun else not has_fixed_rate
    rates = PAPER_RATES if searches_rate else None
    best = search(config, data.train, workdir, val_data=data.val, trials=trials, rates=rates)[0]
    return cluster.together(lambda: load(best.workdir)) if best.scores else None


def _summarise(benchmarks: Sequence[Benchmark], results_by_test: Sequence[_Results]) -> Comparison:
    rows = []
    notes = []
    for benchmark, results in zip(benchmarks, results_by_test, strict=True):
        test_set = {"data": benchmark.data, "split": benchmark.split}
        rows += [test_set | row for row in table_rows(results)]
        for result in filter(None, itertools.chain(*results.values())):
            notes += result["notes"]
    return Comparison(rows, list(dict.fromkeys(notes)))


def _sensitivity_panels(entries: Sequence[Entry], results: _Results) -> Panels:
    """Return the scores against each varied setting that is a number."""
    panels: dict[str, dict[str, list[Point]]] = {}
    for entry in entries:
        finished = list(filter(None, results[entry.label]))
        for override in entry.varied:
            key, _, value = override.partition("=")
            if not re.fullmatch(_NUMBER, value):
                continue
            # Matplotlib would read the text between two dollar signs as a formula.
            group = entry.label.replace(f" {override}", "").replace("$", r"\$")
            points = panels.setdefault(key, {}).setdefault(group, [])
            points += [(float(value), scores) for scores in finished or [{}]]
    return panels


def _write_outputs(comparison: Comparison, panels: Panels, folder: Path) -> None:
    rows = comparison.rows
    write_json(folder / comparison_table.FILE, comparison.to_json())
    write_text(folder / "table.md", comparison_table.as_markdown(rows))
    write_text(folder / "table.csv", as_csv(rows))
    write_text(folder / "report.html", render_page(comparisons=comparison_table.text_tables(rows)))
    write_plot(folder, panels)
