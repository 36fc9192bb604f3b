"""Time `jaxdepth train` to the end of its first step, with a cold and a warm cache.

Run: python benchmarks/start_up.py RECIPE --data SPEC [key=value ...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub.constants import HF_HOME

JAXDEPTH = (sys.executable, "-m", "jaxdepth")


def time_first_steps(words: list[str], workdir: Path, cache: Path) -> dict[str, float]:
    """Start a run, and return the time until its first line of the log, and between later ones."""
    environment = os.environ | {"XDG_CACHE_HOME": str(cache), "HF_HOME": HF_HOME}
    command = [*JAXDEPTH, "train", *words, "--workdir", str(workdir), "log_every=1"]
    log = workdir / "metrics.jsonl"
    line_times = []
    started = time.perf_counter()
    with subprocess.Popen(command, env=environment) as process:
        while len(line_times) < 4:
            if process.poll() is not None:
                sys.exit("Training ended before its fourth step.")
            if log.exists() and log.read_bytes().count(b"\n") > len(line_times):
                line_times.append(time.perf_counter() - started)
            time.sleep(0.05)
        process.kill()
    return {"first_step_done": line_times[0], "later_step": line_times[3] - line_times[2]}


def main() -> None:
    started = time.perf_counter()
    subprocess.run([*JAXDEPTH, "--help"], check=True, capture_output=True)
    figures: dict[str, object] = {"help": time.perf_counter() - started}
    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder, "cache")
        for name in ("cold", "warm"):
            figures[name] = time_first_steps(sys.argv[1:], Path(folder, name), cache)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
