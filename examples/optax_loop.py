"""A loop written by hand in Optax, whose result is saved and scored, and can be exported.

python examples/optax_loop.py nyu:/data/nyu tuned.safetensors regression_dinov2 steps=200
jaxdepth export tuned.safetensors --format onnx --out tuned.onnx
"""

import sys
from typing import Any

import jax
import optax
from jaxtyping import Array

import jaxdepth

Arrays = dict[str, Array]
data, out, recipe, *overrides = sys.argv[1:]
config = jaxdepth.recipe(recipe, overrides)
model = jaxdepth.build(config)
batches = jaxdepth.experiment(config, data).batches

params = {name: value for name, value in model.params.items() if name.startswith("decoder.")}
optimizer = optax.lion(optax.cosine_decay_schedule(config.learning_rate / 3, config.steps))


@jax.jit
def update(
    params: Arrays, opt_state: Any, fixed: Arrays, batch: Arrays
) -> tuple[Arrays, Any, Array]:
    def loss(params: Arrays) -> Array:
        depth = model.apply(fixed | params, batch["image"] / 255)
        return jaxdepth.losses.scaled_si(depth, batch["depth"], batch["depth"] > 0).mean()

    value, gradients = jax.value_and_grad(loss)(params)
    changes, opt_state = optimizer.update(gradients, opt_state, params)
    return optax.apply_updates(params, changes), opt_state, value


opt_state = optimizer.init(params)
for step in range(1, config.steps + 1):
    params, opt_state, value = update(params, opt_state, model.params, next(batches))
    print(f"step {step}: loss {value:.6f}")

tuned = model.with_params(params)
tuned.save(out)
print(f"AbsRel {jaxdepth.evaluate(tuned, data)['abs_rel']:.6f}")
