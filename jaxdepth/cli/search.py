"""`jaxdepth search`."""

from argparse import ArgumentParser, Namespace
from typing import Any

import jaxdepth
from jaxdepth.cli.command import Command, add_overwrite, add_recipe, add_training_data
from jaxdepth.cli.output import print_table
from jaxdepth.runtime.errors import InputError


def _add_arguments(parser: ArgumentParser) -> None:
    add_recipe(parser)
    add_training_data(parser)
    parser.add_argument(
        "--trials", type=int, default=20, metavar="N", help="how many to have in all (20)"
    )
    parser.add_argument(
        "--sampler",
        choices=["random", "tpe"],
        default="random",
        help="tpe draws near the best trials so far",
    )
    parser.add_argument(
        "--rates",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="the range of learning rates (1e-4 0.1)",
    )
    add_overwrite(parser)


def _run(arguments: Namespace) -> None:
    from jaxdepth.runtime import cluster
    from jaxdepth.sweeps.search import PAPER_RATES, search

    rates = arguments.rates or PAPER_RATES
    if any(override.startswith("learning_rate=") for override in arguments.overrides):
        if arguments.rates:
            raise InputError("--rates cannot go with learning_rate=, which fixes the rate.")
        rates = None
    trials = search(
        jaxdepth.recipe(arguments.recipe, arguments.overrides),
        arguments.data,
        arguments.workdir,
        val_data=arguments.val_data,
        trials=arguments.trials,
        sampler=arguments.sampler,
        rates=rates,
        overwrite=arguments.overwrite,
    )
    if not cluster.leads():
        return
    rows = [trial.as_row(rank) for rank, trial in enumerate(trials, start=1)]
    cells = [[_format(value) for value in row.values()] for row in rows]
    print_table(list(rows[0]), cells, text_columns=0)
    if all(trial.status == "diverged" for trial in trials):
        raise InputError("Every trial diverged. Search lower --rates, in another --workdir.")
    if trials[0].scores:
        print(f"Best: {trials[0].workdir}")
        print(f"Wrote trials.csv and sensitivity.png in {arguments.workdir}")


def _format(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


COMMAND = Command(
    "search",
    "Search the learning rate and the loss's constants, or resume.",
    _add_arguments,
    _run,
    joins_cluster=True,
)
