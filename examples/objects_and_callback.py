"""An augmentation and a callback of your own, on data that is a list of Python objects.

python examples/objects_and_callback.py run steps=200
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

import jaxdepth
from jaxdepth.extend import Example


def foggy_boxes(seed: int) -> Example:
    """Draw boxes before a wall. Fog makes each one paler the further away it is."""
    rng = np.random.default_rng(seed)
    depth = np.full((96, 128), 8, np.float32)
    for distance in sorted(rng.uniform(1, 7, 4), reverse=True):
        top, left = rng.integers(0, 64, 2)
        depth[top : top + 40, left : left + 60] = distance
    image = 25 * depth[..., None] + rng.uniform(0, 40, (96, 128, 3))
    return Example({"image": image.astype(np.uint8), "depth": depth})


def cover_rows(example: dict[str, Array], key: Array) -> dict[str, Array]:
    """Black out a band of rows, and remove its labels. It is traced by JAX, for one example."""
    rows = jnp.arange(len(example["image"]))
    covered = jnp.abs(rows - jax.random.choice(key, rows)) < len(rows) / 10
    return example | {
        "image": jnp.where(covered[:, None, None], 0, example["image"]),
        "depth": jnp.where(covered[:, None], 0, example["depth"]),
    }


def print_loss(step: int, scalars: dict[str, float]) -> None:
    """Print each logged step. An experiment tracker's `log` would go here."""
    print(f"step {step}: loss {scalars['loss']:.6f}")


def get_config() -> ConfigDict:
    jaxdepth.extend.add_augmentation("cover_rows", cover_rows)
    config = jaxdepth.recipe("regression", ["encoder.name=resnet18", "height=96", "width=128"])
    config.augment.update(cover_rows=0.5, jitter=0.0)
    return config


if __name__ == "__main__":
    workdir, *overrides = sys.argv[1:]
    scenes = [foggy_boxes(seed) for seed in range(72)]
    config = jaxdepth.recipe(__file__, overrides)
    jaxdepth.train(config, scenes[:64], workdir, val_data=scenes[64:], callbacks=[print_loss])
