"""Three models at once, each with its own interval for the superset loss.

python examples/vmap_constants.py regression encoder.name=resnet18 batch_size=4 steps=20
"""

import sys

import jax
import jax.numpy as jnp

import jaxdepth

config = jaxdepth.recipe(sys.argv[1], sys.argv[2:])
step, state, frozen, batches, constants = jaxdepth.experiment(config, "synthetic")

epsilons = jnp.array([0.1, 0.5, 2.0])
states, constants = jax.tree.map(lambda x: jnp.stack([x] * len(epsilons)), (state, constants))
constants.tuning.values["loss.epsilon"] = epsilons
step = jax.jit(jax.vmap(step, in_axes=(0, None, None, 0)))

for _ in range(config.steps):
    states, scalars, pictures = step(states, frozen, next(batches), constants)
    print("losses:", *(f"{loss:.6f}" for loss in scalars["loss"]))
