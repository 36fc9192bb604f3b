"""Kills a run again and again, and checks that it ends with an unbroken run's weights and log.

Run: python benchmarks/soak.py RECIPE --data SPEC --workdir DIR [--kills 30] [key=value ...]
"""

import argparse
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import jaxdepth
from jaxdepth.storage.checkpoints import saved_steps
from jaxdepth.storage.models import find_model, read_all


def kill_once(command: list[str], workdir: Path, step: int, rng: random.Random) -> str:
    """Most kills come just after `step` is logged. A fifth come early, while the run starts."""
    log, sent = workdir / "metrics.jsonl", signal.SIGKILL if rng.random() < 0.75 else signal.SIGTERM
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        if rng.random() < 0.2:
            time.sleep(rng.uniform(0, 5))
        else:
            before = log.stat().st_mtime_ns if log.exists() else None
            while process.poll() is None and not (
                log.exists()
                and log.stat().st_mtime_ns != before
                and log.read_bytes().count(b"\n") >= step
            ):
                time.sleep(0.005)
            time.sleep(rng.uniform(0, 0.1))
        process.send_signal(sent)
        messages = process.communicate()[1]
    if process.returncode not in (-sent, 143):
        sys.exit(f"The run ended by itself, with status {process.returncode}:\n{messages}")
    saving = any("tmp" in path.name for path in workdir.glob("checkpoints/*"))
    return f"{sent.name}{' during a save' * saving}, checkpoints {saved_steps(workdir)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", metavar="RECIPE")
    parser.add_argument("--data", required=True, metavar="SPEC")
    parser.add_argument("--workdir", required=True, type=Path, metavar="DIR", help="a new folder")
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    options = parser.parse_intermixed_args()
    steps, rng = jaxdepth.recipe(options.recipe, options.overrides).steps, random.Random(0)
    whole, broken = options.workdir / "unbroken", options.workdir / "killed"
    options.workdir.mkdir(parents=True)

    def command(workdir: Path) -> list[str]:
        where = ["--data", options.data, "--workdir", str(workdir), "log_every=1"]
        return [
            sys.executable,
            "-m",
            "jaxdepth",
            "train",
            options.recipe,
            *options.overrides,
            *where,
        ]

    subprocess.run(command(whole), check=True)
    moments = sorted(rng.randint(1, steps * 2 // 3) for _ in range(options.kills))
    for number, step in enumerate(moments, start=1):
        print(f"Kill {number}: {kill_once(command(broken), broken, step, rng)}", flush=True)
    subprocess.run(command(broken), check=True)

    expected, found = (read_all(find_model(workdir)) for workdir in (whole, broken))
    if differing := [name for name in expected if not np.array_equal(expected[name], found[name])]:
        sys.exit(f"{len(differing)} of {len(expected)} arrays differ, such as {differing[0]}.")
    if (whole / "metrics.jsonl").read_bytes() != (broken / "metrics.jsonl").read_bytes():
        sys.exit("The logs differ.")
    print(f"After {options.kills} kills, all {len(expected)} arrays and the log are the same.")


if __name__ == "__main__":
    main()
