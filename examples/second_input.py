"""A network with a second input: a few depths from a sensor, which move with the image.

python examples/second_input.py nyu:/data/nyu run steps=500
"""

import sys
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float
from ml_collections import ConfigDict

import jaxdepth
from jaxdepth.extend import Encoder, Example, Kind, Prediction, Source


class WithSensor(Source):
    """Labelled frames, each with a simulated sensor that measures one pixel in twenty."""

    def __init__(self, frames: Source) -> None:
        self.frames = frames
        self.scoring = frames.scoring

    def __len__(self) -> int:
        return len(self.frames)

    def read(self, index: int, rng: np.random.Generator) -> Example:
        frame = self.frames[index]
        sensor = frame["depth"] * (rng.random(frame["depth"].shape) < 0.05)
        # The kind makes the field flip and zoom as a label does, with no blending of its holes.
        return frame.with_fields({"sensor": sensor}, kinds={"sensor": Kind.DEPTH})


class ScaledBySensor(nnx.Module):
    """Takes the shape of the scene from the image, and its scale from the sensor."""

    def __init__(self, encoder: Encoder, *, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Conv(encoder.channels[-1], 64, (3, 3), rngs=rngs)
        self.head = nnx.Linear(64, 1, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(
        self, features: Sequence[Array], image: Array, train: bool, sensor: Float[Array, "b h w"]
    ) -> Prediction:
        shape = self.head(nnx.relu(self.hidden(features[-1])))[..., 0]
        measured = sensor > 0
        total = jnp.log(jnp.where(measured, sensor, 1)).sum(axis=(1, 2), keepdims=True)
        log_scale = total / jnp.maximum(measured.sum(axis=(1, 2), keepdims=True), 1)
        return Prediction([jnp.exp(-shape - log_scale)])


def get_config() -> ConfigDict:
    jaxdepth.extend.add_decoder("scaled_by_sensor", ScaledBySensor, inputs=["sensor"])
    overrides = ["decoder.name=scaled_by_sensor", "augment.zoom=0.3"]
    return jaxdepth.recipe("regression_dinov2", overrides)


if __name__ == "__main__":
    data, workdir, *overrides = sys.argv[1:]
    training = WithSensor(jaxdepth.examples(data, "train"))
    model = jaxdepth.train(jaxdepth.recipe(__file__, overrides), training, workdir)

    test = WithSensor(jaxdepth.examples(data, "test"))
    depth = model.predict(test[0]["image"], sensor=test[0]["sensor"])
    print(f"Median depth of the first test frame: {np.median(depth):.2f} m")
    print(f"AbsRel {jaxdepth.evaluate(model, test)['abs_rel']:.4f}")
