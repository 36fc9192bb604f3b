"""`jaxdepth demo`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from jaxdepth.cli.command import Command, add_overrides, add_overwrite
from jaxdepth.cli.output import print_scores


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--workdir",
        type=Path,
        default=Path("jaxdepth-demo"),
        metavar="DIR",
        help="where the results go (jaxdepth-demo)",
    )
    add_overrides(parser)
    add_overwrite(parser)


def _run(arguments: Namespace) -> None:
    from jaxdepth.sweeps.demo import run_demo

    demo = run_demo(arguments.workdir, arguments.overrides, overwrite=arguments.overwrite)
    print(f"\nScores on {demo.evaluation.count} streets that training never saw:")
    print_scores(
        {
            "model": demo.evaluation.scores,
            "blind control": demo.evaluation.blind,
            "constant guess": demo.constant,
        }
    )
    print(f"Picture: {demo.picture}")


COMMAND = Command(
    "demo",
    "Watch a model learn depth from a rendered scene.",
    _add_arguments,
    _run,
    takes_extensions=False,
)
