"""The `scaled` decoder: relative depth, and a separate scale that can learn metres."""

import dataclasses
import itertools
import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import resize
from jaxdepth.models.arrays import Arrays, ScaleParam
from jaxdepth.models.decoders.fusion import Fusion
from jaxdepth.models.decoders.prediction import Features, Prediction
from jaxdepth.models.decoders.transfer import Images, transfer_unchanged
from jaxdepth.models.encoders.interface import FeatureShapes, Shapes
from jaxdepth.models.layers import ConvElu, Linear, filled, standardise_image
from jaxdepth.runtime.settings import Count, Fraction, setting

if TYPE_CHECKING:
    from jaxdepth.models.network import DepthNetwork

_STEM = Shapes(channels=(16, 32, 32), strides=(2, 4, 8))
GROUND_ROWS = 0.3  # the fraction of the visible rows, from the bottom, that is taken as ground


@dataclasses.dataclass(frozen=True)
class ScaledSettings:
    """The settings of the `scaled` decoder."""

    width: Count = setting(96, "The number of channels at the coarsest scales.")
    bound: float = setting(
        3.0, "How far the logarithm of inverse depth may move from its initial ramp."
    )
    ground: Fraction = setting(
        0.0,
        "The fraction of the image's height at which the visible road ends. The scale then keeps "
        "the road ahead at one distance. 0 is off.",
        optional=True,
    )
    dense_scale: bool = setting(
        False, "Let the mean of the depth map correct the scale too.", optional=True
    )


class ScaledDecoder(nnx.Module):
    """Predicts inverse depth of mean one at half size, and the metres in one of its units.

    It starts with the bottom of the image twice as near as the top, which suits rooms and roads.
    It also looks at the image through a small stem, since DINOv2's cells are too coarse for edges.
    """

    def __init__(self, encoder: FeatureShapes, settings: ScaledSettings, rngs: nnx.Rngs) -> None:
        self.bound = settings.bound
        self.ground = settings.ground
        self.dense_scale = settings.dense_scale
        self.stem = nnx.List(
            [
                ConvElu(inputs, outputs, stride=2, rngs=rngs)
                for inputs, outputs in itertools.pairwise((3, *_STEM.channels))
            ]
        )

        # The stem's maps and the encoder's are fused together, finest first.
        strides = (*_STEM.strides, *encoder.strides)
        channels = (*_STEM.channels, *encoder.channels)
        self.order = tuple(sorted(range(len(strides)), key=lambda index: strides[index]))
        shapes = Shapes(
            channels=tuple(channels[index] for index in self.order),
            strides=tuple(strides[index] for index in self.order),
        )
        self.fusion = Fusion(shapes, width=settings.width, stride=4, outputs=1, rngs=rngs)

        self.scale_hidden = Linear(encoder.channels[-1], 64, rngs=rngs)
        self.scale_head = Linear(64, 1, rngs=rngs)
        self.scale_head.bias = ScaleParam(filled(1, 0))
        for kernel in (self.fusion.head.kernel, self.scale_head.kernel):
            kernel.set_value(filled(kernel.shape, 0))

    def __call__(
        self, features: Features, image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction:
        x = standardise_image(image)
        maps = []
        for conv in self.stem:
            x = conv(x)
            maps.append(x)
        maps += features
        residual = self.fusion([maps[index] for index in self.order])[..., 0]

        height = 2 * residual.shape[1]
        width = 2 * residual.shape[2]
        ramp = 2 ** ((jnp.arange(height)[:, None] + 0.5) / height)
        output = ramp * jnp.exp(self.bound * jnp.tanh(resize(residual, height, width)))
        relative = output / jnp.mean(output, axis=(1, 2), keepdims=True)

        # In training, a wrong distance must not bend relative depth.
        log_scale = self.log_scale(features, jax.lax.stop_gradient(relative) if train else relative)
        if self.dense_scale:
            mean = jnp.mean(output, axis=(1, 2)) / jnp.mean(ramp)
            log_scale -= jnp.stack([jnp.zeros_like(mean), jnp.log(mean)], axis=1)
        return Prediction([relative], log_scale=log_scale)

    def log_scale(self, features: Features, relative: Float[Array, "b h w"]) -> Float[Array, "b 2"]:
        """Return the logarithm of the metres in one unit of depth, as a level and a correction.

        Only the correction sees the scene, so the level holds in scenes that training never showed.
        With `ground`, it keeps the road ahead at one distance. Both stay 0 unless they are taught.
        """
        hidden = jax.nn.relu(self.scale_hidden(features[-1])).astype(jnp.float32)
        correction = jnp.sum(jnp.mean(hidden, axis=(1, 2)) * self.scale_head.kernel[:, 0], axis=1)
        level = jnp.broadcast_to(self.scale_head.bias[...], correction.shape)
        if self.ground:
            _, height, width = relative.shape
            bottom = math.ceil(self.ground * height)
            top = int((1 - GROUND_ROWS) * bottom)
            margin = width // 4
            road = relative[:, top:bottom, margin:-margin]
            level += jnp.log(jnp.mean(road, axis=(1, 2)))
        return jnp.stack([level, correction], axis=1)


def inherit(old_settings: ScaledSettings, new_settings: ScaledSettings) -> dict[str, Any]:
    """Keep `dense_scale` on if the starting model has it, since its scale depends on that."""
    return {"dense_scale": True} if old_settings.dense_scale else {}


def transfer(
    network: "DepthNetwork",
    arrays: Arrays,
    old_settings: ScaledSettings,
    new_settings: ScaledSettings,
    images: Images,
    source: str,
) -> Arrays:
    """Return a stored model's arrays, as `transfer_unchanged` does.

    The new run may switch `dense_scale` on, because its data then teaches the scale anew.
    """
    if new_settings.dense_scale:
        old_settings = dataclasses.replace(old_settings, dense_scale=True)
    return transfer_unchanged(network, arrays, old_settings, new_settings, images, source)
