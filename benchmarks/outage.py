"""Trains from a pack in an S3 server, into it, through two outages. It needs the `dev` extra.

One begins during a save, and one while a shard is read. The run must end as an unbroken one does.
Run: python benchmarks/outage.py RECIPE --data SPEC --workdir DIR height=H width=W [key=value ...]
"""

import argparse
import os
import sys
import time
from pathlib import Path
from unittest import mock

import bucket_servers
import numpy as np

import jaxdepth
from jaxdepth.data.packing import pack
from jaxdepth.data.specs import open_dataset
from jaxdepth.runtime.locations import location
from jaxdepth.runtime.tuning import tune_process
from jaxdepth.storage.models import find_model, read_all
from jaxdepth.training.loop import _Loop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", metavar="RECIPE")
    parser.add_argument("--data", required=True, metavar="SPEC")
    parser.add_argument("--workdir", required=True, type=Path, metavar="DIR")
    parser.add_argument("--seconds", type=float, default=60, help="of each outage")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    options = parser.parse_intermixed_args()
    tune_process()
    config, waits = jaxdepth.recipe(options.recipe, options.overrides), []
    packed, workdir = (f"s3://{bucket_servers.BUCKET}/{name}" for name in ("pack", "run[1]"))
    save, pending = _Loop._save, {"PUT": "/checkpoints/", "GET": ".array_record"}

    def timed(*arguments: object) -> None:
        started = time.perf_counter()
        save(*arguments)
        waits.append(time.perf_counter() - started)

    def before(method: str, path: str) -> None:
        if pending.get(method, "\0") in path:
            print(f"Outage, from {method} {path}", file=sys.stderr)
            del pending[method]
            server.go_down(options.seconds)

    jaxdepth.train(config, options.data, options.workdir / "unbroken")
    os.environ["XDG_CACHE_HOME"] = str(options.workdir / "cache")  # which has no shard yet
    with bucket_servers.s3() as server, mock.patch.object(_Loop, "_save", timed):
        size = (config.height, config.width)
        manifest = pack(open_dataset(options.data), options.data, location(packed), size)
        server.requests = server.sent = 0
        list(open_dataset(f"packed:{packed}").triplets(size))
        table = manifest["tables"]["triplets"]
        print(
            f"Reading {table['examples']} examples in {len(table['bytes'])} shards of "
            f"{sum(table['bytes'])} bytes took {server.requests} requests and {server.sent} bytes."
        )
        os.environ["XDG_CACHE_HOME"] += "-again"
        server.before = before
        jaxdepth.train(config, f"packed:{packed}", workdir)
        runs = (location(workdir), options.workdir / "unbroken")
        np.testing.assert_equal(*(read_all(find_model(run)) for run in runs))
        np.testing.assert_equal(*((run / "metrics.jsonl").read_bytes() for run in runs))
    if pending:
        sys.exit(f"No outage began at a {' or '.join(pending)}.")
    print(f"Weights and log are the same, bit for bit. The longest of {len(waits)} saves held")
    print(f"training up for {max(waits):.2f} s.")


if __name__ == "__main__":
    main()
