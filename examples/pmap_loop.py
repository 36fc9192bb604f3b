"""The same loop under `pmap`, with a copy of the state on each device.

JAX_NUM_CPU_DEVICES=2 python examples/pmap_loop.py fast steps=20
"""

import functools
import sys

import jax
import numpy as np

import jaxdepth

config = jaxdepth.recipe(sys.argv[1], sys.argv[2:])
count = jax.local_device_count()
step, state, frozen, batches, constants = jaxdepth.experiment(config, "synthetic")
step = jax.pmap(functools.partial(step, axis_name="devices"), "devices", in_axes=(0, 0, 0, None))
state, frozen = jax.pmap(lambda _, x: x, in_axes=(0, None))(np.zeros(count), (state, frozen))

for number in range(1, config.steps + 1):
    batch = jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), next(batches))
    state, scalars, pictures = step(state, frozen, batch, constants)
    print(f"step {number}: loss {np.asarray(scalars['loss'])[0]:.6f}")
