"""The network that estimates the camera's motion between two frames."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.geometry import rigid_transform
from jaxdepth.geometry.motion import euler_transform
from jaxdepth.kernels.resampling import resize
from jaxdepth.models.encoders.registry import build_encoder
from jaxdepth.models.layers import Conv, Linear
from jaxdepth.models.packnet import PackNetPose


@dataclasses.dataclass(frozen=True)
class PoseSettings:
    method: Literal["tracks", "network", "alignment"] = "network"
    weights: str = "pretrained"
    downscale: Literal[1, 2, 4] = 1
    rotation_scale: float = 0.01
    translation_scale: float = 0.01
    network: Literal["monodepth2", "sc_depth", "packnet"] = "monodepth2"


class PoseNetwork(nnx.Module):
    """Monodepth2's pose network, less the six outputs that it never uses.

    SC-Depth's gives the translation first, and then Euler angles.
    """

    def __init__(self, settings: PoseSettings, rngs: nnx.Rngs) -> None:
        self.downscale, self.rotation_scale = settings.downscale, settings.rotation_scale
        self.translation_scale, self.euler = (
            settings.translation_scale,
            settings.network == "sc_depth",
        )
        self.encoder = build_encoder("resnet18", settings.weights, rngs, frames=2)
        sizes = ((512, 256, 1), (256, 256, 3), (256, 256, 3))
        self.convs = nnx.List([Conv(*size, rngs=rngs) for size in sizes])
        self.head = Linear(256, 6, rngs=rngs)

    def __call__(
        self, earlier: Float[Array, "b h w 3"], later: Float[Array, "b h w 3"], train: bool = False
    ) -> Float[Array, "b 4 4"]:
        """Returns `later_from_earlier`."""
        pair = jnp.concatenate([earlier, later], axis=-1)
        pair = resize(pair, pair.shape[1] // self.downscale, pair.shape[2] // self.downscale)
        x = self.encoder(pair, train)[-1]
        for conv in self.convs:
            x = jax.nn.relu(conv(x))
        with jax.default_matmul_precision("highest"):
            motion = self.head(jnp.mean(x.astype(jnp.float32), axis=(1, 2)))
        if self.euler:
            return euler_transform(
                self.rotation_scale * motion[:, 3:], self.translation_scale * motion[:, :3]
            )
        rotation, translation = motion[:, :3], motion[:, 3:]
        return rigid_transform(self.rotation_scale * rotation, self.translation_scale * translation)


def pose_network(settings: PoseSettings, rngs: nnx.Rngs) -> PoseNetwork | PackNetPose:
    return PackNetPose(rngs) if settings.network == "packnet" else PoseNetwork(settings, rngs)
