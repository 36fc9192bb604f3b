"""`jaxdepth search`."""

import math
from argparse import Namespace

import jaxdepth
from jaxdepth.runtime import cluster
from jaxdepth.runtime.errors import InputError
from jaxdepth.sweeps.ranking import ranking_rows
from jaxdepth.sweeps.worker import PAPER_RATES, search, search_ranges


def run(arguments: Namespace) -> None:
    config, rates = jaxdepth.recipe(arguments.recipe, arguments.overrides), arguments.rates
    fixed = any(override.startswith("learning_rate=") for override in arguments.overrides)
    if arguments.trials < 1:
        raise InputError("--trials must be at least 1.")
    if rates and (fixed or not 0 < rates[0] <= rates[1] < math.inf):
        raise InputError("--rates takes 0 < LOW <= HIGH, and cannot go with learning_rate=.")
    trials = search(
        config,
        arguments.data,
        arguments.workdir,
        ranges=search_ranges(config, None if fixed else rates or PAPER_RATES),
        val_data=arguments.val_data,
        trials=arguments.trials,
        sampler=arguments.sampler,
        overwrite=arguments.overwrite,
    )
    if not cluster.leads():
        return
    rows = ranking_rows(trials)
    for cells in (list(rows[0]), *(list(row.values()) for row in rows)):
        texts = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
        print("  ".join(t.rjust(max(len(key), 8)) for t, key in zip(texts, rows[0], strict=True)))
    if all(trial.status == "diverged" for trial in trials):
        raise InputError("Every trial diverged. Search lower --rates, in another --workdir.")
    if trials[0].scores:
        print(f"Best: {trials[0].workdir}")
        print(f"Wrote trials.csv and sensitivity.png in {arguments.workdir}")
