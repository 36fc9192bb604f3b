"""`jaxdepth benchmark`."""

import sys
from argparse import Namespace

import jaxdepth
from jaxdepth.runtime import cluster
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.writing import write_json
from jaxdepth.training.speed import measure


def run(arguments: Namespace) -> None:
    def say(line: str) -> None:
        if cluster.leads():
            print(line, file=sys.stderr, flush=True)

    found = measure(jaxdepth.recipe(arguments.recipe, arguments.overrides), arguments.data, say)
    if cluster.leads():
        if arguments.json:
            write_json(arguments.json, found)
        print("{devices}, {dtype}, batch {batch_size} at {height} x {width}".format(**found))
        print(
            "Step: {step_seconds:.3g} s, {examples_per_second:.1f} examples a second".format(
                **found
            )
        )
        print(f"Peak memory: {found['peak_memory_bytes'] / 1e9:.1f} GB")
        if arguments.data:
            line = "Loader: {loader_examples_per_second:.1f} examples a second. The {limit} limits."
            print(line.format(**found))
        if found["agrees"] is None:
            print("Not compared with the CPU: add cpu to JAX_PLATFORMS.")
        else:
            line = "Against the CPU: loss {loss_difference:.1e}, gradient {gradient_difference:.1e}"
            print(line.format(**found))
    if found["agrees"] is False:
        raise InputError(
            "The step on these devices does not agree with the CPU's. Do not trust it."
        )
