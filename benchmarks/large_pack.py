"""The time and the memory to open a pack and read from it, as it grows to 400,000 examples.

The large pack is a small one whose first shard is linked many times.
Run, on Linux: python benchmarks/large_pack.py PACK
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from jaxdepth.data.examples import DataSettings, Request, Source
from jaxdepth.data.pipeline import batches
from jaxdepth.data.sources.packed import MANIFEST, TRIPLETS, Packed, shard_name


def measure(folder: Path) -> None:
    started = time.perf_counter()
    request = Request(Packed(folder).size, frozenset({"frames"}), DataSettings(), 0)
    examples = Source(f"packed:{folder}", request).examples
    next(stream := batches(examples, batch_size=4, seed=0, start=0, threads=8))
    seconds = time.perf_counter() - started
    for _ in range(500):
        next(stream)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{len(examples)} examples: first batch after {seconds:.2f} s, peak {memory:.0f} MB")


def main(small: Path) -> None:
    manifest = json.loads((small / MANIFEST).read_bytes())
    table, each = manifest["tables"][TRIPLETS], manifest["shard_examples"]
    for count in (4_000, 40_000, 400_000):
        shards = -(-count // each)
        table.update(examples=count, bytes=table["bytes"][:1] * shards)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, MANIFEST).write_text(json.dumps(manifest))
            for shard in range(shards):
                first = small.resolve() / shard_name(TRIPLETS, 0)
                Path(folder, shard_name(TRIPLETS, shard)).symlink_to(first)
            subprocess.run([sys.executable, __file__, folder, "alone"], check=True)


if __name__ == "__main__":
    (measure if sys.argv[2:] else main)(Path(sys.argv[1]))
