"""Rebuilds the robust-regression paper's tables and sensitivity plots, from the data at hand.

Every combination of training set, size, noise and loss is searched once for each seed. The winner
on the validation data is scored on each test set. Repeat the command to resume it.

Run: python benchmarks/regression_tables.py --train nyu:PATH --val ibims:PATH
     --test diode:PATH --test nyu:PATH --workdir DIR [key=value ...]
"""

import argparse
import csv
import dataclasses
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import jaxdepth
from jaxdepth.config.losses import SEARCH_RANGES
from jaxdepth.config.schema import typed
from jaxdepth.data.specs import open_dataset
from jaxdepth.evaluation.evaluator import Scores, evaluate
from jaxdepth.losses.regression import TWELVE
from jaxdepth.report.sensitivity import plot_sensitivity
from jaxdepth.search.worker import search, search_ranges
from jaxdepth.system.errors import Diverged
from jaxdepth.system.runtime import tune_process
from jaxdepth.training.plan import plan_data

SCORES = ("abs_rel", "sq_rel", "rmse", "rmse_log", "log10", "delta1", "delta2", "delta3")
EPOCHS = 25


class Cell(NamedTuple):
    """A row of a table: everything about a run but its seed."""

    train: str
    subset: int
    noise: float
    loss: str
    epsilon: float | None  # fixed, in the sensitivity study


def cells(options: argparse.Namespace) -> Iterator[Cell]:
    for train, subset, noise, loss in itertools.product(
        options.train, options.subsets, options.noise, options.losses
    ):
        if not options.sensitivity:
            yield Cell(train, subset, noise, loss, None)
        elif "epsilon" in SEARCH_RANGES.get(loss, {}):
            for epsilon in np.linspace(*SEARCH_RANGES[loss]["epsilon"], options.sensitivity):
                yield Cell(train, subset, noise, loss, round(float(epsilon), 6))


def trained_model(cell: Cell, seed: int, options: argparse.Namespace) -> Path | None:
    """The work folder of this cell's model, or None if it diverged."""
    settings = [f"loss.name={cell.loss}", f"data.subset={cell.subset}", f"noise.e={cell.noise}"]
    if cell.epsilon is not None:
        settings.append(f"loss.epsilon={cell.epsilon}")
        if cell.loss == "fosl_l1":
            settings.append("loss.delta=1")
    folder = options.workdir.joinpath(
        f"{options.train.index(cell.train)}-{cell.train.partition(':')[0]}",
        ",".join(setting.partition(".")[2] for setting in settings),
        f"seed={seed}",
    )
    config = jaxdepth.recipe(options.recipe, [*options.overrides, *settings, f"seed={seed}"])
    if not any(override.startswith("steps=") for override in options.overrides):
        examples = plan_data(typed(config), cell.train, options.val).sources[0].examples
        config.steps = EPOCHS * len(examples) // config.batch_size
    print(f"\n{folder}", file=sys.stderr, flush=True)
    if options.trials:
        extent = {"ranges": search_ranges(config), "trials": options.trials}
        best = search(config, cell.train, folder, val_data=options.val, **extent)[0]
        return best.workdir if best.scores else None
    try:
        jaxdepth.train(config, cell.train, folder, val_data=options.val)
    except Diverged as error:
        print(error, file=sys.stderr)
        return None
    return folder


def measure(options: argparse.Namespace) -> dict[str, dict[Cell, list[Scores]]]:
    """For each test set and cell, the scores of every seed. A diverged seed has none."""
    tests = {}
    for spec in options.test:  # opened first, so that a bad one stops nothing long
        dataset = open_dataset(spec)
        frames = dataset.labelled("indoors" if spec.startswith("diode:") else "test")
        tests[spec] = frames, dataclasses.replace(dataset.scoring, align="none")
    results: dict[str, dict[Cell, list[Scores]]] = {spec: {} for spec in tests}
    # One loss at a time, since only a new loss needs a new compile.
    for cell in sorted(cells(options), key=lambda cell: options.losses.index(cell.loss)):
        for seed in range(options.seeds):
            folder = trained_model(cell, seed, options)
            model = jaxdepth.load(folder) if folder else None
            for spec, test in tests.items():
                scores = evaluate(model.inverse_depths, *test).scores if model else {}
                results[spec].setdefault(cell, []).append(scores)
    return results


def table(runs: dict[Cell, list[Scores]], order: list[Cell]) -> Iterator[str]:
    """Markdown: the mean and the sample standard deviation over the seeds that finished."""
    yield "| " + " | ".join(("trained on", "images", "noise e", "loss", "seeds", *SCORES)) + " |"
    yield "|---" * (5 + len(SCORES)) + "|"
    for cell in order:
        finished = np.array([[scores[name] for name in SCORES] for scores in runs[cell] if scores])
        loss = cell.loss if cell.epsilon is None else f"{cell.loss}, epsilon {cell.epsilon:g}"
        row = [
            cell.train.replace("|", "\\|"),
            cell.subset or "all",
            cell.noise,
            loss,
            len(finished),
        ]
        for values in finished.T:
            deviation = f" ± {values.std(ddof=1):.3f}" if len(values) > 1 else ""
            row.append(f"{values.mean():.3f}{deviation}")
        row += ["diverged"] * (5 + len(SCORES) - len(row))
        yield "| " + " | ".join(map(str, row)) + " |"


def write(results: dict[str, dict[Cell, list[Scores]]], options: argparse.Namespace) -> None:
    order, lines = list(cells(options)), []
    for spec, runs in results.items():
        lines += [f"Scored on {spec}:", "", *table(runs, order), ""]
    print("\n".join(lines))
    (options.workdir / "tables.md").write_text("\n".join(lines), encoding="utf-8")
    with (options.workdir / "runs.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["test", *Cell._fields, "seed", *SCORES])
        for (spec, runs), cell in itertools.product(results.items(), order):
            for seed, scores in enumerate(runs[cell]):
                writer.writerow([spec, *cell, seed, *(scores.get(name) for name in SCORES)])
    if options.sensitivity:
        panels: dict[str, dict[str, list[tuple[float, Scores]]]] = {}
        for cell, seeds in results[options.test[0]].items():
            group = f"{cell.train.partition(':')[0]}, {cell.subset or 'all'}, e = {cell.noise:g}"
            points = panels.setdefault(f"epsilon of {cell.loss} (m)", {}).setdefault(group, [])
            points += [(cell.epsilon, scores) for scores in seeds]
        plot_sensitivity(panels, options.workdir / "sensitivity.png")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )

    def listed(flag: str, kind: type, default: str, summary: str) -> None:
        def parse(text: str) -> list:
            return [kind(word) for word in text.split(",")]

        parser.add_argument(flag, type=parse, default=default, metavar="A,B", help=summary)

    parser.add_argument("--train", action="append", required=True, metavar="SPEC")
    parser.add_argument("--val", metavar="SPEC", help="picks each search's winner")
    parser.add_argument("--test", action="append", required=True, metavar="SPEC")
    parser.add_argument("--workdir", required=True, type=Path, metavar="DIR")
    parser.add_argument("--recipe", default="regression")
    listed("--losses", str, ",".join(TWELVE), "all twelve by default")
    listed("--subsets", int, "2000,10000", "training images, where 0 is all (2000,10000)")
    listed("--noise", float, "0", "values of e, where 0 is clean (0)")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--trials", type=int, default=20, help="0 trains once, with no search")
    parser.add_argument(
        "--sensitivity", type=int, default=0, metavar="N", help="fix epsilon at N values, and plot"
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    options = parser.parse_intermixed_args()
    if not (options.seeds > 0 and list(cells(options))):
        parser.error("Nothing to run. --sensitivity needs a superset loss, and --seeds at least 1.")
    tune_process()
    try:
        write(measure(options), options)
    except jaxdepth.InputError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
