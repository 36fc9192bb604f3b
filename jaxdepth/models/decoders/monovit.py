"""MonoViT's decoder (Zhao et al., 3DV 2022): a triangle of nested skips, with channel attention."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import double
from jaxdepth.models.decoders.monodepth2 import SigmoidDecoder, SigmoidSettings
from jaxdepth.models.decoders.prediction import Features, Prediction
from jaxdepth.models.encoders.interface import Encoder
from jaxdepth.models.layers import Conv, ConvElu, uniform

_FIRST = (64, 128, 256, 512)  # the width of column 0, in rows 1 to 4


class Attention(nnx.Module):
    """Gates the channels by their means, then convolves."""

    def __init__(self, inputs: int, outputs: int, size: int, rngs: nnx.Rngs) -> None:
        self.squeeze_kernel = uniform(rngs, (inputs, inputs // 16), inputs)
        self.excite_kernel = uniform(rngs, (inputs // 16, inputs), inputs // 16)
        self.conv = Conv(inputs, outputs, size, rngs=rngs)

    def __call__(self, x: Float[Array, "b h w i"]) -> Float[Array, "b h w o"]:
        hidden = jax.nn.relu(jnp.mean(x, (1, 2), jnp.float32) @ self.squeeze_kernel[...])
        gate = jax.nn.sigmoid(hidden @ self.excite_kernel[...])
        return jax.nn.relu(self.conv(x * gate[:, None, None].astype(x.dtype)))


class MonoViTDecoder(SigmoidDecoder):
    """Node `rc` is in row r, at 1 / 2^(r + 1) size, and column c.

    A convolution is named for the node that feeds it from below, as in the published files. The
    four that those files hold and never use are left out.
    """

    adapted = True  # whether channel attention comes between the encoder and column 0

    def __init__(self, encoder: Encoder, settings: SigmoidSettings, rngs: nnx.Rngs) -> None:
        super().__init__(encoder, settings, rngs)
        channels = self.channels
        plan = zip(channels[1:], _FIRST, strict=True)
        self.adapters = nnx.List([Attention(i, o, 3, rngs) for i, o in plan if self.adapted])
        first, parts = (channels[0], *_FIRST) if self.adapted else channels, dict[str, nnx.Module]()
        for column in range(1, 5):
            for row in range(5 - column):
                below, node, width = f"X_{row + 1}{column - 1}", f"X_{row}{column}", 32 << row
                parts[f"{below}_Conv_0"] = ConvElu(
                    first[row + 1] if column == 1 else 2 * width, width, rngs=rngs
                )
                joined = first[row] + column * width
                if row + column == 4:
                    parts[f"{node}_attention"] = Attention(joined, width, 1, rngs)
                    continue
                if column > 1:
                    parts[f"{node}_downsample"] = Conv(joined, 2 * width, 1, bias=False, rngs=rngs)
                    joined = 2 * width
                parts[f"{below}_Conv_1"] = ConvElu(joined, width, rngs=rngs)
        parts["X_04_Conv_0"] = ConvElu(32, 16, rngs=rngs)
        parts["X_04_Conv_1"] = ConvElu(16, 16, rngs=rngs)
        self.convs = nnx.Dict(parts)
        self.heads = nnx.List([Conv(16 << n, 1, 3, reflect=True, rngs=rngs) for n in range(4)])

    def __call__(
        self, features: Features, image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction:
        stem, *deeper = self.scales(features)
        if self.adapted:
            deeper = [adapt(x) for adapt, x in zip(self.adapters, deeper, strict=True)]
        rows = [[x] for x in (stem, *deeper)]
        for column in range(1, 5):
            for row in range(5 - column):
                below, node = f"X_{row + 1}{column - 1}", f"X_{row}{column}"
                x = self.convs[f"{below}_Conv_0"](rows[row + 1][column - 1])
                x = double(x, jnp.concatenate(rows[row], axis=-1))
                if row + column == 4:
                    x = self.convs[f"{node}_attention"](x)
                else:
                    x = self.convs[f"{node}_downsample"](x) if column > 1 else x
                    x = self.convs[f"{below}_Conv_1"](x)
                rows[row].append(x)
        full = self.convs["X_04_Conv_1"](double(self.convs["X_04_Conv_0"](rows[0][-1])))
        maps = (full, *(row[-1] for row in rows[:3]))
        return self.prediction(
            [self.output(head, x) for head, x in zip(self.heads, maps, strict=True)]
        )


class HrDepthDecoder(MonoViTDecoder):
    """HR-Depth's (Lyu et al., AAAI 2021), on which MonoViT's is built. It keeps the unused four."""

    adapted = False

    def __init__(self, encoder: Encoder, settings: SigmoidSettings, rngs: nnx.Rngs) -> None:
        super().__init__(encoder, settings, rngs)
        for column in range(4):
            inputs = 32 if column else 64
            self.convs[f"X_0{column}_Conv_0"] = ConvElu(inputs, inputs // 2, rngs=rngs)
