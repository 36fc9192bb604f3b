"""Kill a run again and again, and check that it ends with an unbroken run's weights and log.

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

TERMINATED = 143  # jaxdepth's exit status after SIGTERM


def wait_for_step(process: subprocess.Popen[str], log: Path, step: int) -> None:
    """Wait until the process has written to a log that holds this step, or has ended."""
    modified_before = log.stat().st_mtime_ns if log.exists() else None
    while process.poll() is None:
        is_new = log.exists() and log.stat().st_mtime_ns != modified_before
        if is_new and log.read_bytes().count(b"\n") >= step:
            return
        time.sleep(0.005)


def kill_once(command: list[str], workdir: Path, step: int, rng: random.Random) -> str:
    """Start the run and kill it: mostly just after `step`, and in a fifth of cases as it starts."""
    sent = signal.SIGKILL if rng.random() < 0.75 else signal.SIGTERM
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        if rng.random() < 0.2:
            time.sleep(rng.uniform(0, 5))
        else:
            wait_for_step(process, workdir / "metrics.jsonl", step)
            time.sleep(rng.uniform(0, 0.1))
        process.send_signal(sent)
        _, messages = process.communicate()
    if process.returncode not in (-sent, TERMINATED):
        sys.exit(f"The run ended by itself, with status {process.returncode}:\n{messages}")
    was_saving = any("tmp" in path.name for path in workdir.glob("checkpoints/*"))
    moment = " during a save" if was_saving else ""
    return f"{sent.name}{moment}, checkpoints {saved_steps(workdir)}"


def check_same(unbroken: Path, broken: Path) -> int:
    """Exit unless two runs have the same arrays and log. Return the number of arrays."""
    expected = read_all(find_model(unbroken))
    actual = read_all(find_model(broken))
    differing = [name for name in expected if not np.array_equal(expected[name], actual[name])]
    if differing:
        sys.exit(f"{len(differing)} of {len(expected)} arrays differ, such as {differing[0]}.")
    if (unbroken / "metrics.jsonl").read_bytes() != (broken / "metrics.jsonl").read_bytes():
        sys.exit("The logs differ.")
    return len(expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", metavar="RECIPE")
    parser.add_argument("--data", required=True, metavar="SPEC")
    parser.add_argument("--workdir", required=True, type=Path, metavar="DIR", help="a new folder")
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    options = parser.parse_intermixed_args()
    options.workdir.mkdir(parents=True)
    unbroken = options.workdir / "unbroken"
    killed = options.workdir / "killed"
    train = [sys.executable, "-m", "jaxdepth", "train", options.recipe, *options.overrides]
    train += ["log_every=1", "--data", options.data, "--workdir"]
    subprocess.run([*train, str(unbroken)], check=True)

    rng = random.Random(0)
    steps = jaxdepth.recipe(options.recipe, options.overrides).steps
    kill_steps = sorted(rng.randint(1, steps * 2 // 3) for _ in range(options.kills))
    for number, step in enumerate(kill_steps, start=1):
        print(f"Kill {number}: {kill_once([*train, str(killed)], killed, step, rng)}", flush=True)
    subprocess.run([*train, str(killed)], check=True)
    count = check_same(unbroken, killed)
    print(f"After {options.kills} kills, all {count} arrays and the log are the same.")


if __name__ == "__main__":
    main()
