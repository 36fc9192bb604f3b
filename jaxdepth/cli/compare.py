"""`jaxdepth compare`."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from typing import Any

from jaxdepth.cli.command import (
    Command,
    add_align,
    add_corruptions,
    add_json,
    add_overwrite,
    add_split,
    add_training_data,
)
from jaxdepth.cli.output import print_table
from jaxdepth.runtime.writing import write_json


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "entries",
        nargs="+",
        metavar="RECIPE[,key=value]|MODEL|key=value",
        help="the rows, of which the first is the baseline, and settings for every recipe",
    )
    add_training_data(parser)
    parser.add_argument(
        "--seeds", type=int, default=3, metavar="N", help="the runs of each recipe (3)"
    )
    parser.add_argument("--vary", action="append", metavar="key=a,b", help="a row for each value")
    parser.add_argument(
        "--trials",
        type=int,
        default=0,
        metavar="N",
        help="run a search for each seed, and score its winner",
    )
    parser.add_argument(
        "--test",
        action="append",
        metavar="SPEC[,split=NAME]",
        help="the data to score on; by default, the first --data",
    )
    add_split(parser)
    add_corruptions(parser)
    add_align(parser)
    add_json(parser, "the rows")
    add_overwrite(parser)


def _run(arguments: Namespace) -> None:
    from jaxdepth.runtime import cluster
    from jaxdepth.sweeps.compare import compare

    comparison = compare(
        arguments.entries,
        arguments.data,
        arguments.workdir,
        val_data=arguments.val_data,
        seeds=arguments.seeds,
        vary=arguments.vary or (),
        trials=arguments.trials,
        test=arguments.test or (),
        split=arguments.split,
        corruptions=arguments.corruptions,
        severities=arguments.severities,
        align=arguments.align,
        overwrite=arguments.overwrite,
    )
    if not cluster.leads():
        return
    if arguments.json:
        write_json(arguments.json, comparison.to_json())
    for note in comparison.notes:
        print(note)
    _print_tables(comparison.rows)
    print(f"Wrote table.md, table.csv, compare.json and report.html in {arguments.workdir}")


def _print_tables(rows: Sequence[Mapping[str, Any]]) -> None:
    """Print aligned tables in a terminal, and Markdown into a file or a pipe."""
    from jaxdepth.evaluation.report import comparison_table

    if not sys.stdout.isatty():
        print(comparison_table.as_markdown(rows))
        return
    for table in comparison_table.text_tables(rows):
        print(f"\n{table.title}")
        print_table(table.headings, table.rows, text_columns=2)
    print(f"\n{comparison_table.NOTE}")


COMMAND = Command(
    "compare",
    "Train and score recipes over seeds, into one table, or resume.",
    _add_arguments,
    _run,
    joins_cluster=True,
)
