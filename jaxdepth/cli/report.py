"""`jaxdepth report`."""

import sys
from argparse import Namespace

from jaxdepth.cli.output import tracker
from jaxdepth.evaluation.benchmark import Benchmark
from jaxdepth.report.page import render_page
from jaxdepth.report.runs import read_runs
from jaxdepth.system.errors import InputError
from jaxdepth.system.writing import check_output_file, whole_file


def run(arguments: Namespace) -> None:
    check_output_file(arguments.out)
    runs = read_runs(arguments.runs)
    trained_on = [each.record["data"]["train"] for each in runs if "data" in each.record]
    benchmark = None
    if arguments.data:
        benchmark = Benchmark(arguments.data, arguments.split)
    elif trained_on:
        try:
            benchmark = Benchmark(trained_on[0], arguments.split)
        except InputError as error:  # the data has moved, or has no labels
            print(f"The report shows no frames. Give --data for them. {error}", file=sys.stderr)
    page = render_page(runs, benchmark, tracker("Scoring"))
    with whole_file(arguments.out) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
    print(f"Wrote {arguments.out}")
