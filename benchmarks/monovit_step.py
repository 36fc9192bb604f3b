"""Time one MonoViT training step in jaxdepth and in PyTorch, by `train_step.py`'s method.

Drop path makes the two sides' losses differ, so it is the import tests that compare the networks.
Run: python benchmarks/monovit_step.py --json monovit.json
"""

import argparse
import contextlib
import json
from typing import Any

from train_step import EAGER, Race, parse_options, step_cells

from jaxdepth.cli.output import print_table


def measure(race: Race) -> dict[str, dict[str, Any]]:
    """Return the figures of both libraries, in float32 and at jaxdepth's best precision."""
    plain = race.jaxdepth("monovit", "float32")
    precision = plain.call("describe")["best_precision"]
    plain.call("write_start")
    race.enter("jaxdepth float32", plain)
    race.enter(EAGER, race.pytorch("float32", tuned=False, monovit=True))
    if precision != "float32":
        race.enter(f"jaxdepth {precision}", race.jaxdepth("monovit", precision))
    tuned = race.pytorch(precision, tuned=True, monovit=True)
    race.enter(f"pytorch channels-last {precision}", tuned)
    return race.run()


def main() -> None:
    options = parse_options(argparse.ArgumentParser(description=__doc__))
    with contextlib.ExitStack() as stack:
        results = measure(Race(options, stack))
    rows = []
    for name, figures in results.items():
        ratio = figures["seconds"] / results[EAGER]["seconds"]
        rows.append([name, *step_cells(figures), f"{ratio:.2f}"])
    print_table(["", "precision", "step (quartiles)", "memory", "x eager"], rows, text_columns=2)
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
