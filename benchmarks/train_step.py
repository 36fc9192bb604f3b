"""Times one Monodepth2 training step in jaxdepth and in PyTorch, turn by turn.

The method is in docs/speed.md. Run: python benchmarks/train_step.py --json step.json
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from contender import Contender

EAGER, STRUCTURE = "pytorch eager", "jaxdepth structure_resnet18"
# The most that the float32 losses and gradients may differ by, as a share. GPUs round to TF32.
LOSS_LIMIT, GRADIENT_LIMIT = {"cpu": 1e-4, "gpu": 2e-3}, {"cpu": 0.03, "gpu": 0.3}


class Race:
    """The contenders, by name."""

    def __init__(self, options: argparse.Namespace, stack: contextlib.ExitStack) -> None:
        self.options, self.stack = options, stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.contenders: dict[str, Contender] = {}
        self.left_out: dict[str, str] = {}
        self.gpu = options.device == "gpu"

    def _start(self, module: str, tuned: bool, precision: str, /, **options: Any) -> Contender:
        contender = Contender(module, tuned and not self.gpu, folder=self.folder, **options)
        contender.figures["precision"] = precision
        return self.stack.enter_context(contextlib.closing(contender))

    def jaxdepth(self, recipe: str, precision: str) -> Contender:
        settings = [f"{key}={vars(self.options)[key]}" for key in ("batch_size", "height", "width")]
        settings.append(f"dtype={precision}")
        return self._start("jax_side", True, precision, recipe=recipe, settings=settings)

    def pytorch(self, precision: str, tuned: bool, **flags: bool) -> Contender:
        options = {"precision": precision, "tuned": tuned, **flags}
        return self._start("torch_side", tuned, precision, gpu=self.gpu, **options)

    def enter(self, name: str, contender: Contender, limit: float | None = None) -> Contender:
        contender.figures |= contender.call("first_step", limit=limit)
        self.contenders[name] = contender
        print(
            "{}: loss {loss:.6f} after {first_step_seconds:.0f} s".format(
                name, **contender.figures
            ),
            flush=True,
        )
        return contender

    def run(self, rounds: int) -> None:
        """Each round times everyone once, in alternating order. The first only warms up."""
        order = list(self.contenders.values())
        seconds: dict[Contender, list[float]] = {contender: [] for contender in order}
        for turn in range(rounds + 1):
            for contender in order[:: 1 if turn % 2 else -1]:
                seconds[contender].append(contender.time(20 if self.gpu else 1))
        for contender, (_, *times) in seconds.items():
            low, median, high = np.percentile(times, (25, 50, 75))
            memory = contender.call("device_memory" if self.gpu else "host_memory")
            contender.figures |= {
                "seconds": median,
                "quartiles": [low, high],
                "all_seconds": times,
                "peak_memory_gb": memory / 1e9,
            }


def check_agreement(ours: Contender, theirs: Contender, device: str) -> dict[str, float]:
    loss = abs(ours.figures["loss"] / theirs.figures["loss"] - 1)
    gradient = theirs.figures["gradient_difference"]
    print(f"In float32 the losses differ by {loss:.1e} and the gradients by {gradient:.1e}.")
    if not (loss <= LOSS_LIMIT[device] and gradient <= GRADIENT_LIMIT[device]):
        sys.exit("The two sides do not compute the same step, so timing them would mean nothing.")
    return {"loss": loss, "gradient": gradient}


def measure(race: Race) -> dict[str, Any]:
    started, options = time.monotonic(), race.options
    plain = race.jaxdepth("monodepth2", "float32")
    machine = plain.call("describe")
    plain.call("share_start")
    ours = race.enter("jaxdepth float32", plain)
    plain.call("share_gradients")
    eager = race.enter(EAGER, race.pytorch("float32", tuned=False))
    agreement = check_agreement(plain, eager, options.device)

    precision = machine.pop("best_precision")
    if precision != "float32":
        ours = race.enter(f"jaxdepth {precision}", race.jaxdepth("monodepth2", precision))
    structure = race.enter(STRUCTURE, race.jaxdepth("structure_resnet18", precision))

    theirs = {name: eager.call("matmul_rate", name) for name in ("float32", "bfloat16")}
    peaks = {name: max(rate, plain.call("matmul_rate", name)) for name, rate in theirs.items()}
    tuned = {"float32": race.enter("pytorch channels-last", race.pytorch("float32", tuned=True))}
    if theirs["bfloat16"] > 0.8 * theirs["float32"]:
        tuned["bfloat16"] = race.enter("pytorch bfloat16", race.pytorch("bfloat16", tuned=True))
    else:
        race.left_out["pytorch bfloat16"] = "this hardware multiplies bfloat16 slower than float32"
    best = min(tuned, key=lambda name: min(tuned[name].time(1) for _ in range(2)))
    round_time = sum(contender.time(1) for contender in race.contenders.values())
    limit = 60 * options.minutes - (time.monotonic() - started) - 1.4 * round_time * options.rounds
    compiled = race.pytorch(best, tuned=True, compiled=True)
    try:
        race.enter("pytorch compiled", compiled, max(limit, 0))
    except (TimeoutError, EOFError) as error:
        compiled.close()
        race.left_out["pytorch compiled"] = repr(error)

    race.run(options.rounds)
    machine |= eager.call("describe")
    flop, seconds = machine.pop("flop"), ours.figures["seconds"]
    for name, contender in race.contenders.items():
        figures = contender.figures
        figures["compile_seconds"] = max(figures["first_step_seconds"] - figures["seconds"], 0)
        if name != STRUCTURE:
            figures["matmul_peak_share"] = flop / figures["seconds"] / peaks[figures["precision"]]
    results = {name: contender.figures for name, contender in race.contenders.items()}
    fastest = min((n for n in results if "pytorch" in n), key=lambda n: results[n]["seconds"])
    return {
        "speedup": eager.figures["seconds"] / seconds,
        "speedup_float32": eager.figures["seconds"] / plain.figures["seconds"],
        "speedup_tuned": results[fastest]["seconds"] / seconds,
        "structure_cost": structure.figures["seconds"] / seconds,
        "precision": {"jaxdepth": precision, "eager": "float32"}
        | {"tuned": results[fastest]["precision"]},
        "fastest_pytorch": fastest,
        "agreement": agreement,
        "contenders": results,
        "left_out": race.left_out,
        "gflop_per_step": flop / 1e9,
        "matmul_peak_gflops": {name: rate / 1e9 for name, rate in peaks.items()},
        "machine": machine | {"cores": os.cpu_count()},
        "batch": [options.batch_size, options.height, options.width],
        "minutes": (time.monotonic() - started) / 60,
    }


def print_report(report: dict[str, Any]) -> None:
    print(f"\n{'':28}precision   step (quartiles), s    memory  compile  of peak")
    for name, row in report["contenders"].items():
        share = f"{row['matmul_peak_share']:9.0%}" if "matmul_peak_share" in row else ""
        print(
            "{:28}{precision:10}{seconds:7.3f} ({quartiles[0]:.3f}-{quartiles[1]:.3f})"
            "{peak_memory_gb:7.1f} GB{compile_seconds:7.0f} s{}".format(name, share, **row)
        )
    for name, reason in report["left_out"].items():
        print(f"Left out {name}: {reason}")
    print(
        "speedup {speedup:.2f}, speedup_tuned {speedup_tuned:.2f} (against {fastest_pytorch}), "
        "structure_cost {structure_cost:.2f}".format(**report)
    )


def parse_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    parser.add_argument("--batch-size", type=int, help="4 on a CPU and 12 on a GPU by default")
    parser.add_argument("--height", type=int, default=192)
    parser.add_argument("--width", type=int, default=640)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the contenders share one GPU
    import jax  # here, because each contender's process imports this file

    options.device = jax.default_backend()
    options.batch_size = options.batch_size or (12 if options.device == "gpu" else 4)
    return options


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=11, help="torch.compile gets what is left")
    options = parse_options(parser)
    with contextlib.ExitStack() as stack:
        report = measure(Race(options, stack))
    print_report(report)
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)
        options.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
