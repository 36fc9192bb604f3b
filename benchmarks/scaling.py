"""Predicts the step's time on many devices, from the step as compiled for eight. It times nothing.

Run: python benchmarks/scaling.py structure_resnet18 --loader-rate 342 [key=value ...]
"""

import argparse
import functools
import math
import re
from unittest import mock

import jax
import numpy as np

import jaxdepth
from jaxdepth.training.state import shardings
from jaxdepth.training.step import jit_step

COMPILED_FOR = 8
_COLLECTIVE = re.compile(
    r" = (.*?) (all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-start)?\("
)


def collectives(program: str) -> dict[str, list[int]]:
    """The bytes in the result of each exchange between devices, by its kind."""
    found: dict[str, list[int]] = {}
    for result, kind in _COLLECTIVE.findall(program):
        arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", result)
        sizes = (
            int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", s))) for bits, s in arrays
        )
        found.setdefault(kind, []).append(sum(sizes))
    return found


def measure(recipe: str, overrides: list[str], examples: int) -> tuple[float, dict[str, list[int]]]:
    """The FLOPs of one device, and the exchanges."""
    config = jaxdepth.recipe(recipe, [*overrides, "batch_size=1"])
    step, state, frozen, batches, constants = jaxdepth.experiment(config, "synthetic")
    devices = jax.devices("cpu")[:COMPILED_FOR]
    batch = {
        name: jax.ShapeDtypeStruct((examples * len(devices), *x.shape[1:]), x.dtype)
        for name, x in next(batches).items()
    }
    arguments = (*jax.device_put((state, frozen), shardings(devices)[0]), batch, constants)
    # XLA counts a loop's body once, so the FLOPs come from a copy with the layers unrolled.
    with mock.patch("jax.lax.scan", functools.partial(jax.lax.scan, unroll=True)):
        flops = jit_step(step, devices, config.shard).lower(*arguments).cost_analysis()["flops"]
    program = jit_step(step, devices, config.shard).lower(*arguments).compile().as_text()
    return flops / len(devices), collectives(program)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", metavar="RECIPE")
    parser.add_argument("--examples", type=int, default=12, help="on each device")
    parser.add_argument("--loader-rate", type=float, required=True, help="examples a core-second")
    parser.add_argument("--cores", type=float, default=4, help="loading, for each device")
    parser.add_argument("--tflops", type=float, default=50, help="that a device sustains")
    parser.add_argument("--gbytes", type=float, default=25, help="a second, on the slowest link")
    parser.add_argument("--hop", type=float, default=5, help="microseconds")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    options = parser.parse_intermixed_args()
    jax.config.update("jax_num_cpu_devices", COMPILED_FOR)
    flops, found = measure(options.recipe, options.overrides, options.examples)
    print(f"{flops / 1e9:.0f} GFLOP on each device")
    for kind, sizes in found.items():
        print(f"{len(sizes)} x {kind}: {sum(sizes) / 1e6:.1f} MB")
    sizes = np.concatenate(list(found.values()))
    compute = flops / options.tflops / 1e9
    loading = 1e3 * options.examples / (options.loader_rate * options.cores)
    print("| devices | compute | exchanges | loading | predicted step | examples a second |")
    for count in (8, 64, 256):
        # Bytes go twice round a ring, and each exchange waits for a tree, up and down.
        transfer = 2 * (count - 1) / count * sizes.sum() / options.gbytes / 1e6
        exchange = transfer + len(sizes) * 2 * math.log2(count) * options.hop / 1e3
        step = max(compute + exchange, loading)
        times = " | ".join(f"{ms:.0f} ms" for ms in (compute, exchange, loading, step))
        print(f"| {count} | {times} | {1e3 * count * options.examples / step:,.0f} |")


if __name__ == "__main__":
    main()
