"""`jaxdepth train`."""

from argparse import ArgumentParser, Namespace

import jaxdepth
from jaxdepth.cli.command import Command, add_recipe, add_training_data


def _add_arguments(parser: ArgumentParser) -> None:
    add_recipe(parser)
    add_training_data(parser)


def _run(arguments: Namespace) -> None:
    config = jaxdepth.recipe(arguments.recipe, arguments.overrides)
    jaxdepth.train(config, arguments.data, arguments.workdir, val_data=arguments.val_data)


COMMAND = Command(
    "train",
    "Train a model, or resume the run in the work folder.",
    _add_arguments,
    _run,
    joins_cluster=True,
)
