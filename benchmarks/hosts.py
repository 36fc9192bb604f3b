"""Check what happens when one of two hosts is missing, late or silent.

The hosts are network namespaces with separate homes. It needs root and iproute2.
Run: python benchmarks/hosts.py --workdir DIR
"""

import argparse
import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

RECIPE = Path(__file__).parents[1] / "examples/custom_encoder.py"
NAMES = [f"jaxdepth{os.getpid()}{side}" for side in "ab"]
ADDRESSES = ("10.213.0.1", "10.213.0.2")
SETTINGS = ("height=64", "width=64", "batch_size=2", "eval_every=0", "data.subset=8")


def ip(*words: str) -> None:
    """Run iproute2's command."""
    subprocess.run(["ip", *words], check=True)


@contextlib.contextmanager
def hosts() -> Iterator[None]:
    """Create the two namespaces, joined by a device named "wire", and delete them afterwards."""
    with contextlib.ExitStack() as stack:
        for name in NAMES:
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
        ip("-n", NAMES[0], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", NAMES[1])
        for name, address in zip(NAMES, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "wire")
            for device in ("lo", "wire"):
                ip("-n", name, "link", "set", device, "up")
        yield


def start(host: int, folder: Path, steps: int, joining: int = 600) -> subprocess.Popen[str]:
    """Start training on one host, which waits `joining` seconds for the other."""
    home = folder / f"home{host}"
    home.mkdir(parents=True, exist_ok=True)
    variables = {
        "HOME": str(home),
        "XDG_CACHE_HOME": str(home / "cache"),
        "JAXDEPTH_COORDINATOR": f"{ADDRESSES[0]}:8476",
        "JAXDEPTH_PROCESSES": "2",
        "JAXDEPTH_PROCESS": str(host),
        "JAXDEPTH_JOIN_TIMEOUT": str(joining),
        "JAXDEPTH_SILENCE_TIMEOUT": "15",
        "no_proxy": ",".join(ADDRESSES),
    }
    # Gloo needs each host's name to resolve to its address.
    named = ["unshare", "--uts", "sh", "-c", f'hostname {ADDRESSES[host]} && exec "$@"', "sh"]
    train = [sys.executable, "-m", "jaxdepth", "train", str(RECIPE), "--data", "synthetic"]
    train += ["--workdir", str(home / "run"), *SETTINGS, f"steps={steps}", "checkpoint_every=20"]
    words = ["ip", "netns", "exec", NAMES[host], *named, *train]
    return subprocess.Popen(words, env=os.environ | variables, stderr=subprocess.PIPE, text=True)


def expect(case: str, processes: list[subprocess.Popen[str]], status: int, message: str) -> None:
    """Wait for the processes. Exit unless all end with this status, and one prints the message."""
    started = time.monotonic()
    try:
        printed = "".join(process.communicate(timeout=300)[1] for process in processes)
    finally:
        for process in processes:
            process.kill()
    statuses = {process.returncode for process in processes}
    crashed = "***" in printed or "Traceback" in printed
    if crashed or statuses != {status} or message not in printed:
        sys.exit(f"{case}: exit status {statuses}\n{printed}")
    line = next(line for line in printed.splitlines() if message in line)
    print(f"{case}: status {status} after {time.monotonic() - started:.0f} s. {line}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True, type=Path, metavar="DIR")
    parser.add_argument("--late", type=float, default=330, help="seconds; JAX's own limit is 300")
    options = parser.parse_args()
    folder = options.workdir.resolve()
    with hosts():
        expect("A peer never comes", [start(0, folder, 20, joining=5)], 1, "not all processes")
        expect("The first never comes", [start(1, folder, 20, joining=5)], 1, "not all processes")
        first = start(0, folder, 20)
        time.sleep(options.late)
        expect("A peer is late", [first, start(1, folder, 20)], 0, "checkpoints/20")
        both = [start(host, folder, 10**6) for host in (0, 1)]
        while len(list(folder.glob("home0/run/checkpoints/*0"))) < 2 and both[0].poll() is None:
            time.sleep(0.2)
        ip("-n", NAMES[1], "link", "set", "wire", "down")
        expect("A peer falls silent", both, 1, "silent for")
        ip("-n", NAMES[1], "link", "set", "wire", "up")
        last = max(int(path.name) for path in folder.glob("home0/run/checkpoints/*0"))
        again = [start(host, folder, last + 5) for host in (0, 1)]
        expect("A second start", again, 0, f"Resuming after step {last}")


if __name__ == "__main__":
    main()
