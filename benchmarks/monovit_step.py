"""Times one MonoViT training step in jaxdepth and in PyTorch, by `train_step.py`'s method.

Run: python benchmarks/monovit_step.py --json monovit.json
"""

import argparse
import contextlib
import json

from train_step import EAGER, Race, parse_options


def measure(race: Race) -> dict[str, dict]:
    """Drop path makes the two sides' losses differ. The import tests compare the networks."""
    plain = race.jaxdepth("monovit", "float32")
    precision = plain.call("describe")["best_precision"]
    plain.call("share_start")
    race.enter("jaxdepth float32", plain)
    race.enter(EAGER, race.pytorch("float32", tuned=False, monovit=True))
    if precision != "float32":
        race.enter(f"jaxdepth {precision}", race.jaxdepth("monovit", precision))
    race.enter(f"pytorch channels-last {precision}", race.pytorch(precision, True, monovit=True))
    race.run(race.options.rounds)
    return {name: contender.figures for name, contender in race.contenders.items()}


def main() -> None:
    options = parse_options(argparse.ArgumentParser(description=__doc__))
    with contextlib.ExitStack() as stack:
        results = measure(Race(options, stack))
    for name, row in results.items():
        print(
            "{:34}{seconds:7.3f} s ({quartiles[0]:.3f}-{quartiles[1]:.3f})"
            "{peak_memory_gb:6.1f} GB{:6.2f} x eager".format(
                name, row["seconds"] / results[EAGER]["seconds"], **row
            )
        )
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
