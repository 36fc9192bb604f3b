"""`jaxdepth compare`."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from jaxdepth.data.specs import split_weight
from jaxdepth.data.survey import checking_share
from jaxdepth.evaluation.benchmark import Benchmark
from jaxdepth.evaluation.report.comparisons import FILE, as_markdown
from jaxdepth.evaluation.report.page import render_page
from jaxdepth.evaluation.report.sensitivity import plot_sensitivity
from jaxdepth.runtime import cluster
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.writing import check_output_folder, protect, whole_file, write_json
from jaxdepth.storage.formats import FORMAT_VERSION, read_record
from jaxdepth.sweeps.entries import Entry, entries_of
from jaxdepth.sweeps.runs import Training, models_of, scores_of
from jaxdepth.sweeps.table import as_csv, rows_of

_OUTPUTS = (FILE, "table.md", "table.csv", "report.html", "sensitivity.png")
Results = dict[str, list[list[dict[str, Any]]]]  # entry -> finished seed -> test set


def run(arguments: Namespace) -> None:
    workdir = arguments.workdir
    if arguments.seeds < 1 or arguments.trials < 0:
        raise InputError("--seeds must be at least 1, and --trials at least 0.")
    check_output_folder(workdir)
    if not arguments.overwrite:
        protect(
            [workdir / name for name in _OUTPUTS], lambda _: "rows" in read_record(workdir / FILE)
        )
    entries = cluster.together(lambda: entries_of(arguments.entries, arguments.vary or ()))
    with checking_share(*cluster.share()):  # first, so that a bad test set stops nothing long
        tests = arguments.test or [split_weight(arguments.data[0])[0]]
        benchmarks = cluster.together(lambda: [_benchmark(spec, arguments) for spec in tests])
    training = Training(arguments.data, arguments.val_data, arguments.seeds, arguments.trials)
    results: Results = {}
    for entry in entries:
        models = filter(None, models_of(entry, training, workdir))
        results[entry.label] = [scores_of(model, benchmarks, workdir) for model in models]
    if not cluster.leads():
        return
    seeds, rows = {e.label: 1 if e.settings is None else arguments.seeds for e in entries}, []
    for n, each in enumerate(benchmarks):
        own = {label: [seed[n] for seed in found] for label, found in results.items()}
        rows += [{"data": each.data, "split": each.split} | row for row in rows_of(own, seeds)]
    for file in filter(None, (workdir / FILE, arguments.json)):
        write_json(file, {"format_version": FORMAT_VERSION, "rows": rows})
    texts = {"table.md": as_markdown(rows), "table.csv": as_csv(rows)}
    for name, text in (texts | {"report.html": render_page([], None, comparisons=[rows])}).items():
        with whole_file(workdir / name) as draft:
            draft.write_bytes(text.encode(errors="replace"))
    _plot(entries, results, workdir / "sensitivity.png")
    notes = (
        note
        for found in results.values()
        for seed in found
        for each in seed
        for note in each["notes"]
    )
    print(*dict.fromkeys(notes), texts["table.md"], sep="\n")
    print(f"Wrote table.md, table.csv, {FILE} and report.html in {workdir}")


def _benchmark(spec: str, arguments: Namespace) -> Benchmark:
    """`SPEC,split=NAME` has a split of its own."""
    own = re.fullmatch(r"(.*),split=([^,]*)", spec)
    options = {name: getattr(arguments, name) for name in ("corruptions", "severities", "align")}
    benchmark = Benchmark(*(own.groups() if own else (spec, arguments.split)), **options)
    benchmark.remember_corruptions()
    return benchmark


def _plot(entries: list[Entry], results: Results, file: Path) -> None:
    """The first test set's scores against each varied setting that is a number."""
    panels: dict[str, dict[str, list[Any]]] = {}
    for entry in entries:
        for choice in entry.varied:
            key, _, value = choice.partition("=")
            if re.fullmatch(r"\d*\.?\d+(e-?\d+)?", value):
                group = entry.label.replace(f" {choice}", "").replace("$", r"\$")
                points = panels.setdefault(key, {}).setdefault(group, [])
                points += [(float(value), seed[0]) for seed in results[entry.label] or [[{}]]]
    if panels:
        plot_sensitivity(panels, file)
