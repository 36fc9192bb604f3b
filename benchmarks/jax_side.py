"""jaxdepth's side of `train_step.py`: the step that `jaxdepth train` runs."""

import os
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

import jaxdepth
from jaxdepth.data.pipeline import batches
from jaxdepth.data.specs import open_dataset
from jaxdepth.kernels import dispatch
from jaxdepth.kernels.convolution import dense
from jaxdepth.methods.augmentation import augment
from jaxdepth.methods.settings import AugmentSettings
from jaxdepth.training.config.schema import typed
from jaxdepth.training.step import example_keys
from jaxdepth.training.trainer import Trainer

_RANDOM = ("encoder.weights=random", "pose.weights=random", "teacher.weights=random")


class Side:
    """A recipe on one device, with random weights and one rendered batch."""

    def __init__(self, folder: Path, recipe: str, settings: list[str]) -> None:
        os.environ["XDG_CACHE_HOME"] = str(folder / f"cache-{os.getpid()}")  # a cold compile
        self.folder, self.devices = folder, jax.devices()[:1]
        self.config = config = jaxdepth.recipe(recipe, [*_RANDOM, *settings])
        self.trainer = Trainer(typed(config), self.devices)
        examples = open_dataset("synthetic").triplets((config.height, config.width))
        self.batch = next(
            batches(examples, batch_size=config.batch_size, seed=0, start=0, threads=1)
        )

    def _write(self, name: str, arrays: dict[str, Any]) -> None:
        safetensors.numpy.save_file({k: np.array(v) for k, v in arrays.items()}, self.folder / name)

    def share_start(self) -> None:
        """Writes the weights, and the batch as the step will augment it."""
        self._write("weights", self.trainer.state.params | self.trainer.state.stats)
        keys = example_keys(self.config.seed, self.batch["index"])
        seen = augment(jax.device_put(self.batch), keys, AugmentSettings(**self.config.augment))
        geometry = {name: seen.batch[name] for name in ("frames", "camera")}
        self._write("batch", geometry | {"jittered": seen.jittered})

    def first_step(self) -> dict[str, Any]:
        started = time.perf_counter()
        loss = float(self.trainer.advance((self.batch,))[0]["loss"])
        return {"loss": loss, "first_step_seconds": time.perf_counter() - started}

    def share_gradients(self) -> None:
        """After one step, Adam's first moment is a tenth of the gradient."""
        self._write("gradients", {k: 10 * np.asarray(v) for k, v in self.trainer.state.mu.items()})

    def steps(self, count: int) -> None:
        for _ in range(count):
            self.trainer.advance((self.batch,))
        self.trainer.wait()

    def device_memory(self) -> int:
        return self.devices[0].memory_stats()["peak_bytes_in_use"]

    def matmul_rate(self, precision: str) -> float:
        """The best FLOP/s of a large product, by XLA or by our kernel."""
        rows, width = (4096, 1024) if self.devices[0].platform == "cpu" else (8192, 8192)
        x, kernel = jnp.ones((rows, width), precision), jnp.ones((width, width), precision)
        seconds = []
        for product in [jax.jit(jnp.matmul), dispatch.jit(dense, self.devices)] * 20:
            started = time.perf_counter()
            product(x, kernel).block_until_ready()
            seconds.append(time.perf_counter() - started)
        return 2 * rows * width**2 / min(seconds)

    def describe(self) -> dict[str, Any]:
        return {
            "device": dispatch.describe(self.devices),
            "best_precision": dispatch.precision("auto", self.devices),
            "jax": jax.__version__,
        }
