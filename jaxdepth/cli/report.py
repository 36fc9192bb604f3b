"""`jaxdepth report`."""

from argparse import ArgumentParser, Namespace

from jaxdepth.cli.command import Command, Once, add_out, add_split
from jaxdepth.runtime.locations import location


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        nargs="+",
        type=location,
        metavar="DIR",
        help="work folders, models, or the folders of compare and reconstruct",
    )
    add_out(parser, "FILE.html")
    parser.add_argument(
        "--data", action=Once, metavar="SPEC", help="the frames to show; by default the first run's"
    )
    add_split(parser)


def _run(arguments: Namespace) -> None:
    from jaxdepth.evaluation.report.writing import write_report

    write_report(arguments.runs, arguments.out, data=arguments.data, split=arguments.split)
    print(f"Wrote {arguments.out}")


COMMAND = Command("report", "Compare runs on one HTML page.", _add_arguments, _run)
