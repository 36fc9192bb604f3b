"""`jaxdepth report`."""

import sys
from argparse import Namespace

from jaxdepth.cli.output import tracker
from jaxdepth.evaluation.benchmark import Benchmark
from jaxdepth.evaluation.report.comparisons import FILE
from jaxdepth.evaluation.report.page import render_page
from jaxdepth.evaluation.report.runs import read_runs
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.writing import check_output_file, whole_file
from jaxdepth.storage.formats import read_record
from jaxdepth.storage.scenes import SUMMARY, read_scene


def run(arguments: Namespace) -> None:
    check_output_file(arguments.out)
    scenes = [path for path in arguments.runs if (path / SUMMARY).is_file()]
    tables = [path for path in arguments.runs if (path / FILE).is_file()]
    others = (*scenes, *tables)
    runs = read_runs([p for p in arguments.runs if p not in others or (p / "config.json").exists()])
    comparisons = [read_record(path / FILE)["rows"] for path in tables]
    trained_on = [each.record["data"]["train"] for each in runs if "data" in each.record]
    benchmark = None
    if arguments.data:
        benchmark = Benchmark(arguments.data, arguments.split)
    elif trained_on:
        try:
            benchmark = Benchmark(trained_on[0], arguments.split)
        except InputError as error:  # the data has moved, or has no labels
            print(f"The report shows no frames. Give --data for them. {error}", file=sys.stderr)
    page = render_page(
        runs, benchmark, tracker("Scoring"), list(map(read_scene, scenes)), comparisons
    )
    with whole_file(arguments.out) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
    print(f"Wrote {arguments.out}")
