"""`jaxdepth train`."""

from argparse import Namespace

import jaxdepth


def run(arguments: Namespace) -> None:
    config = jaxdepth.recipe(arguments.recipe, arguments.overrides)
    jaxdepth.train(config, arguments.data, arguments.workdir, val_data=arguments.val_data)
