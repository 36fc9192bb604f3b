"""Prints what the step for four devices holds, once lowered for each accelerator. It needs none."""

import json
import re
import sys

import jax
from commands import SMALL
from flax import nnx

import jaxdepth
from jaxdepth.models.arrays import Skeleton
from jaxdepth.training.config.schema import typed
from jaxdepth.training.plan import plan_data
from jaxdepth.training.state import initial_state, shardings, state_shardings
from jaxdepth.training.step import Constants, TrainStep, jit_step


def lowered(recipe):
    settings = typed(jaxdepth.recipe(recipe, [*SMALL, "dtype=bfloat16", "batch_size=4"]))
    example = plan_data(settings, "synthetic").sources[0].examples[0] | {
        "index": jax.numpy.uint32(0)
    }
    networks = nnx.eval_shape(lambda: settings.objective.networks(nnx.Rngs(0)))
    state, frozen = initial_state(networks, settings.network.encoder.frozen)
    layout, (_, split) = state_shardings(state, jax.devices(), True), shardings(jax.devices())
    state = jax.tree.map(
        lambda x, s: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=s), state, layout
    )
    batch = {
        k: jax.ShapeDtypeStruct((4, *x.shape), x.dtype, sharding=split) for k, x in example.items()
    }
    step = TrainStep(Skeleton.of(networks), settings.objective, settings.optimizer)
    traced = jit_step(step, jax.devices(), True).trace(state, frozen, batch, Constants.of(settings))
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        yield {
            "partitions": int(re.search(r"num_partitions = (\d+)", text)[1]),
            "bfloat16": bool(re.search(r"stablehlo.convolution.*xbf16>", text)),
            "host": re.findall(r"callback|infeed|outfeed|stablehlo.send|@jaxdepth_|f64>", text),
            "not_donated": len(jax.tree.leaves(state))
            - len(re.findall("tf.aliasing_output|jax.buffer_donor", text)),
            "weights_are_arguments": len(text) < 1e7,
        }


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 4)
    print(json.dumps({recipe: list(lowered(recipe)) for recipe in sys.argv[1:]}))
