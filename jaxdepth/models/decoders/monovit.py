"""The decoders of MonoViT (Zhao et al., 3DV 2022) and HR-Depth (Lyu et al., AAAI 2021).

Both are a triangle of nested skip connections. Node `X_rc` is in column c of row r, at
1 / 2^(r + 1) of the image's size. Column 0 holds the feature maps. Each other node joins the nodes
to its left with the one below the nearest of those.
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import double
from jaxdepth.models.decoders.monodepth2 import SigmoidDecoder, SigmoidSettings
from jaxdepth.models.decoders.prediction import Features, Prediction
from jaxdepth.models.encoders.interface import FeatureShapes
from jaxdepth.models.layers import Conv, ConvElu, uniform

_ADAPTED_WIDTHS = (64, 128, 256, 512)  # of column 0, in rows 1 to 4
_LAST_COLUMN = 4


class Attention(nnx.Module):
    """Gates the channels by their means, and then convolves."""

    def __init__(self, inputs: int, outputs: int, size: int, rngs: nnx.Rngs) -> None:
        self.squeeze_kernel = uniform(rngs, (inputs, inputs // 16), inputs)
        self.excite_kernel = uniform(rngs, (inputs // 16, inputs), inputs // 16)
        self.conv = Conv(inputs, outputs, size, rngs=rngs)

    def __call__(self, x: Float[Array, "b h w i"]) -> Float[Array, "b h w o"]:
        hidden = jax.nn.relu(jnp.mean(x, (1, 2), jnp.float32) @ self.squeeze_kernel[...])
        gate = jax.nn.sigmoid(hidden @ self.excite_kernel[...])
        return jax.nn.relu(self.conv(x * gate[:, None, None].astype(x.dtype)))


def _nodes() -> Iterator[tuple[int, int, str, str]]:
    """Yield each node's row, its column, its name and that of the node below, in running order."""
    for column in range(1, _LAST_COLUMN + 1):
        for row in range(_LAST_COLUMN + 1 - column):
            yield row, column, f"X_{row}{column}", f"X_{row + 1}{column - 1}"


class MonoViTDecoder(SigmoidDecoder):
    """MonoViT's decoder, which has channel attention on the feature maps and at each row's end.

    A convolution is named for the node that feeds it from below, as in the published files. The
    four that those files hold and never use are left out.
    """

    adapts_features = True

    def __init__(self, encoder: FeatureShapes, settings: SigmoidSettings, rngs: nnx.Rngs) -> None:
        super().__init__(encoder, settings, rngs)
        adapters = []
        first_column = self.channels
        if self.adapts_features:
            for inputs, outputs in zip(self.channels[1:], _ADAPTED_WIDTHS, strict=True):
                adapters.append(Attention(inputs, outputs, 3, rngs))
            first_column = (self.channels[0], *_ADAPTED_WIDTHS)
        self.adapters = nnx.List(adapters)

        convs: dict[str, nnx.Module] = {}
        for row, column, node, below in _nodes():
            width = 32 * 2**row
            width_below = first_column[row + 1] if column == 1 else 2 * width
            convs[f"{below}_Conv_0"] = ConvElu(width_below, width, rngs=rngs)
            joined = first_column[row] + column * width
            if row + column == _LAST_COLUMN:
                convs[f"{node}_attention"] = Attention(joined, width, 1, rngs)
                continue
            if column > 1:
                convs[f"{node}_downsample"] = Conv(joined, 2 * width, 1, bias=False, rngs=rngs)
                joined = 2 * width
            convs[f"{below}_Conv_1"] = ConvElu(joined, width, rngs=rngs)
        convs["X_04_Conv_0"] = ConvElu(32, 16, rngs=rngs)
        convs["X_04_Conv_1"] = ConvElu(16, 16, rngs=rngs)
        self.convs = nnx.Dict(convs)
        self.heads = nnx.List(
            [Conv(width, 1, 3, reflect=True, rngs=rngs) for width in (16, 32, 64, 128)]
        )

    def __call__(
        self, features: Features, image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction:
        stem, *deeper = self.five_scales(features)
        if self.adapts_features:
            deeper = [adapt(x) for adapt, x in zip(self.adapters, deeper, strict=True)]
        rows = [[x] for x in (stem, *deeper)]
        for row, column, node, below in _nodes():
            x = self.convs[f"{below}_Conv_0"](rows[row + 1][column - 1])
            x = double(x, jnp.concatenate(rows[row], axis=-1))
            if row + column == _LAST_COLUMN:
                x = self.convs[f"{node}_attention"](x)
            else:
                if column > 1:
                    x = self.convs[f"{node}_downsample"](x)
                x = self.convs[f"{below}_Conv_1"](x)
            rows[row].append(x)

        full_size = self.convs["X_04_Conv_1"](double(self.convs["X_04_Conv_0"](rows[0][-1])))
        maps = (full_size, rows[0][-1], rows[1][-1], rows[2][-1])
        return self.prediction(
            [self.sigmoid(head(x, jnp.float32)) for head, x in zip(self.heads, maps, strict=True)]
        )


class HrDepthDecoder(MonoViTDecoder):
    """HR-Depth's decoder. It takes the feature maps as they are, and keeps the unused four."""

    adapts_features = False

    def __init__(self, encoder: FeatureShapes, settings: SigmoidSettings, rngs: nnx.Rngs) -> None:
        super().__init__(encoder, settings, rngs)
        for column, inputs in enumerate((64, 32, 32, 32)):
            self.convs[f"X_0{column}_Conv_0"] = ConvElu(inputs, inputs // 2, rngs=rngs)
