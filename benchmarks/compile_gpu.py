"""Compiles a recipe's step for H100s, with XLA's own GPU compiler and no GPU. It runs nothing.

Install "jax[cuda13]" beside jaxdepth, and run:
python benchmarks/compile_gpu.py structure_resnet18 dtype=bfloat16 [--profile]
"""

import argparse
import collections
import json
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from hlo_counts import Kernel, kernels
from jax.experimental import topologies

import jaxdepth
from jaxdepth.models.arrays import Skeleton
from jaxdepth.training.bundles import Bundles
from jaxdepth.training.config.schema import typed
from jaxdepth.training.plan import plan_data
from jaxdepth.training.state import initial_state, shardings, state_shardings, weight_shardings
from jaxdepth.training.step import Constants, TrainStep, jit_step

H100 = """
gpu_device_info {
  threads_per_block_limit: 1024  threads_per_warp: 32  threads_per_core_limit: 2048
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472  core_count: 132  fpus_per_core: 128
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000  l2_cache_size: 52428800  clock_rate_ghz: 1.98
  device_memory_size: 84978434048  cuda_compute_capability { major: 9 }
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
}
platform_name: "CUDA"
dnn_version_info { major: 9  minor: 10 }
device_description_str: "NVIDIA H100 80GB HBM3"
"""


def compiled_step(recipe: str, overrides: list[str], count: int) -> jax.stages.Compiled:
    """Each of `count` devices gets the recipe's `batch_size`."""
    # With no card to time them on, no kernels are tuned, and matrix products are left to cuBLAS.
    flags = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
    os.environ["XLA_FLAGS"] = f"{flags} {os.environ.get('XLA_FLAGS', '')}"
    jax.config.update("jax_platforms", "cpu")
    jax.devices()
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=H100, topology=f"1x1x{count}"
    )
    devices, (everywhere, split) = topology.devices, shardings(topology.devices)
    random = [f"{part}.weights=random" for part in ("encoder", "pose", "teacher")]
    plan = plan_data(typed(jaxdepth.recipe(recipe, [*random, *overrides])), "synthetic")
    settings, run = plan.settings, plan.settings.run
    networks = nnx.eval_shape(lambda: settings.objective.networks(nnx.Rngs(0)))
    state, frozen = initial_state(networks, settings.network.encoder.fixed_weights)

    def placed(arrays: Any, layout: Any) -> Any:
        return jax.tree.map(
            lambda x, s: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=s),
            arrays,
            jax.tree.broadcast(layout, arrays),
        )

    example = plan.sources[0].examples[0] | {"index": np.uint32(0)}
    if plan.crop:
        example |= {k: example[k][: run.height, : run.width] for k in ("image", "depth")}
    batch = {
        name: jax.ShapeDtypeStruct((count * run.batch_size, *x.shape), x.dtype, sharding=split)
        for name, x in example.items()
    }
    step = TrainStep(Skeleton.of(networks), settings.objective, settings.optimizer, run.accumulate)
    bundles = Bundles.of(state, step.skeleton, run.shard)
    state = jax.eval_shape(bundles.tie_state, state)
    return (
        jit_step(step, devices, run.shard, bundles)
        .lower(
            placed(state, state_shardings(state, devices, run.shard)),
            placed(frozen, weight_shardings(frozen, devices, run.shard)),
            (batch,),
            placed(Constants.of(settings), everywhere),
        )
        .compile()
    )


def summary(compiled: jax.stages.Compiled, found: list[Kernel]) -> dict[str, Any]:
    """For one device."""
    memory, exchanges = compiled.memory_analysis(), collections.defaultdict(lambda: [0, 0.0])
    for kernel in found:
        if kernel.is_collective:
            exchanges[kernel.kind][0] += kernel.times
            exchanges[kernel.kind][1] += kernel.times * kernel.written / 1e6
    return {
        "arguments_gb": round(memory.argument_size_in_bytes / 1e9, 3),
        "temporary_gb": round(memory.temp_size_in_bytes / 1e9, 3),
        "launches": sum(kernel.times for kernel in found),
        "launches_under_1_mb": sum(kernel.times for kernel in found if kernel.moved < 1e6),
        "moved_gb": round(sum(kernel.times * kernel.moved for kernel in found) / 1e9, 2),
        "collectives": {k: {"count": n, "mb": round(mb, 1)} for k, (n, mb) in exchanges.items()},
    }


def profile(found: list[Kernel]) -> None:
    launches, moved = collections.Counter[str](), collections.Counter[str]()
    for kernel in found:
        launches[kernel.origin] += kernel.times
        moved[kernel.origin] += kernel.times * kernel.moved
    for origin in dict(moved.most_common(25) + launches.most_common(25)):
        print(f"{launches[origin]:6} launches {moved[origin] / 1e6:9.0f} MB  {origin}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", metavar="RECIPE")
    parser.add_argument("--devices", default="1,8", metavar="1,8")
    parser.add_argument("--profile", action="store_true", help="list the costliest operations")
    parser.add_argument("--text", type=Path, metavar="FILE", help="keep the last program")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    options = parser.parse_intermixed_args()
    for count in map(int, options.devices.split(",")):
        compiled = compiled_step(options.recipe, options.overrides, count)
        if options.text:
            options.text.write_text(compiled.as_text())
        found = list(kernels(compiled.as_text()))
        print(json.dumps({"devices": count} | summary(compiled, found)), flush=True)
        if options.profile:
            profile(found)


if __name__ == "__main__":
    main()
