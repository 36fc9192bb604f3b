"""The network that estimates the camera's motion between two frames."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.geometry import rigid_transform
from jaxdepth.geometry.motion import euler_transform
from jaxdepth.kernels.resampling import resize
from jaxdepth.models.encoders.registry import build_encoder
from jaxdepth.models.layers import Conv, Linear


class PoseNetwork(nnx.Module):
    """Monodepth2's pose network, without the six outputs that it never uses.

    Args:
        rngs: the source of the initial weights.
        weights: those of its ResNet-18: "random", "pretrained", a hub name, a file or a folder.
        downscale: the factor by which the frames are shrunk first.
        rotation_scale: a factor on the rotation that the last layer gives.
        translation_scale: the same for the translation.
        euler: true for SC-Depth's form, which gives the translation first and then Euler angles.
    """

    def __init__(
        self,
        rngs: nnx.Rngs,
        *,
        weights: str = "random",
        downscale: int = 1,
        rotation_scale: float = 0.01,
        translation_scale: float = 0.01,
        euler: bool = False,
    ) -> None:
        self.downscale = downscale
        self.rotation_scale = rotation_scale
        self.translation_scale = translation_scale
        self.euler = euler
        self.encoder = build_encoder("resnet18", weights, rngs, frames=2)
        self.convs = nnx.List(
            [
                Conv(512, 256, 1, rngs=rngs),
                Conv(256, 256, 3, rngs=rngs),
                Conv(256, 256, 3, rngs=rngs),
            ]
        )
        self.head = Linear(256, 6, rngs=rngs)

    def __call__(
        self, earlier: Float[Array, "b h w 3"], later: Float[Array, "b h w 3"], train: bool = False
    ) -> Float[Array, "b 4 4"]:
        """Return the transform `later_from_earlier`."""
        pair = jnp.concatenate([earlier, later], axis=-1)
        pair = resize(pair, pair.shape[1] // self.downscale, pair.shape[2] // self.downscale)
        x = self.encoder(pair, train)[-1]
        for conv in self.convs:
            x = jax.nn.relu(conv(x))
        with jax.default_matmul_precision("highest"):
            motion = self.head(jnp.mean(x.astype(jnp.float32), axis=(1, 2)))
        if self.euler:
            angles = self.rotation_scale * motion[:, 3:]
            return euler_transform(angles, self.translation_scale * motion[:, :3])
        rotation = self.rotation_scale * motion[:, :3]
        return rigid_transform(rotation, self.translation_scale * motion[:, 3:])
