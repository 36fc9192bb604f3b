"""A training loop of your own, over the pure step.

python examples/jit_loop.py fast steps=20
"""

import sys

import jax

import jaxdepth

config = jaxdepth.recipe(sys.argv[1], sys.argv[2:])
step, state, frozen, batches, constants = jaxdepth.experiment(config, "synthetic")
step = jax.jit(step, donate_argnums=0)

for _ in range(config.steps):
    state, scalars, pictures = step(state, frozen, next(batches), constants)
    print(f"step {state.step}: loss {scalars['loss']:.6f}")
