"""MonoViT in plain PyTorch, written from its description, with the published state dictionary.

It is the reference for `jaxdepth import`'s tests, and the baseline for the MonoViT step's time.
"""

from collections import OrderedDict

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

Maps = Float[Tensor, "b c h w"]


def chain(**parts: nn.Module) -> nn.Sequential:
    """Return modules in sequence, under the names that the state dictionary gives them."""
    return nn.Sequential(OrderedDict(parts))


def conv_bn(
    inputs: int, outputs: int, size: int = 1, stride: int = 1, act: bool = True
) -> nn.Sequential:
    """Return a convolution with batch normalisation, and with `act`, a hard swish."""
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    activation = nn.Hardswish() if act else nn.Identity()
    return chain(conv=conv, bn=nn.BatchNorm2d(outputs), act=activation)


def per_channel(width: int, size: int, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    """Return a depthwise convolution."""
    return nn.Conv2d(width, width, size, stride, size // 2, groups=width, bias=bias)


class Layer(nn.ModuleDict):
    """A transformer layer with factorised attention. Its path shares the position encodings."""

    def __init__(
        self, width: int, ratio: int, drop: float, cpe: nn.Module, crpe: nn.Module
    ) -> None:
        linears = {"qkv": nn.Linear(width, 3 * width), "proj": nn.Linear(width, width)}
        wide = ratio * width
        super().__init__(
            {
                "cpe": cpe,
                "crpe": crpe,
                "factoratt_crpe": nn.ModuleDict({**linears, "crpe": crpe}),
                "mlp": chain(fc1=nn.Linear(width, wide), act=nn.GELU(), fc2=nn.Linear(wide, width)),
                "norm1": nn.LayerNorm(width, 1e-6),
                "norm2": nn.LayerNorm(width, 1e-6),
            }
        )
        self.drop = drop

    def dropped(self, x: Float[Tensor, "b n c"]) -> Float[Tensor, "b n c"]:
        """Apply drop path."""
        return x * F.dropout(x.new_ones(len(x), 1, 1), self.drop) if self.training else x

    def forward(self, image: Maps) -> Maps:
        batch, width, rows, _ = image.shape
        head_width = width // 8
        x = (image + self.cpe(image)).flatten(2).mT
        projected = self.factoratt_crpe.qkv(self.norm1(x))
        query, key, value = projected.view(batch, -1, 3, 8, head_width).permute(2, 0, 3, 1, 4)
        value_maps = value.mT.reshape(batch, width, rows, -1)
        groups = value_maps.split([2 * head_width, 3 * head_width, 3 * head_width], 1)
        windows = [conv(group) for conv, group in zip(self.crpe.conv_list, groups, strict=True)]
        nearby = torch.cat(windows, 1).reshape(batch, 8, head_width, -1).mT
        heads = head_width**-0.5 * query @ (key.softmax(2).mT @ value) + query * nearby
        x = x + self.dropped(self.factoratt_crpe.proj(heads.transpose(1, 2).flatten(2)))
        x = x + self.dropped(self.mlp(self.norm2(x)))
        return x.mT.unflatten(2, (rows, -1))


def path(width: int, ratio: int, drops: list[float]) -> nn.Module:
    """Return one of a stage's parallel transformers, with a layer for each rate of drop path."""
    cpe = chain(proj=per_channel(width, 3))
    windows = [per_channel(heads * width // 8, size) for heads, size in ((2, 3), (3, 5), (3, 7))]
    crpe = nn.ModuleDict({"conv_list": nn.ModuleList(windows)})
    layers = nn.Sequential(*(Layer(width, ratio, drop, cpe, crpe) for drop in drops))
    return nn.ModuleDict({"cpe": cpe, "crpe": crpe, "MHCA_layers": layers})


def embedding(width: int, stride: int) -> nn.Module:
    """Return a patch embedding."""
    convs = {"dwconv": per_channel(width, 3, stride, False)}
    convs["pwconv"] = nn.Conv2d(width, width, 1, bias=False)
    return chain(patch_conv=chain(**convs, bn=nn.BatchNorm2d(width), act=nn.Hardswish()))


class MPViT(nn.Module):
    """The encoder, by default at its small size. It gives five feature maps, the finest first."""

    def __init__(
        self,
        widths: tuple[int, ...] = (64, 128, 216, 288),
        layers: tuple[int, ...] = (1, 3, 6, 3),
        ratio: int = 4,
    ) -> None:
        super().__init__()
        self.channels = (*widths, widths[-1])
        self.stem = nn.Sequential(conv_bn(3, 32, 3, 2), conv_bn(32, 64, 3))
        self.patch_embed_stages, self.mhca_stages = nn.ModuleList(), nn.ModuleList()
        drops = torch.linspace(0, 0.2, sum(layers)).split(layers)
        for stage, (width, count) in enumerate(zip(widths, (2, 3, 3, 3), strict=True)):
            embeddings = nn.ModuleList(embedding(width, 1 if p else 2) for p in range(count))
            self.patch_embed_stages.append(nn.ModuleDict({"patch_embeds": embeddings}))
            local = chain(
                conv1=conv_bn(width, width),
                dwconv=per_channel(width, 3, bias=False),
                norm=nn.BatchNorm2d(width),
                act=nn.Hardswish(),
                conv2=conv_bn(width, width, act=False),
            )
            paths = nn.ModuleList(path(width, ratio, drops[stage].tolist()) for _ in range(count))
            aggregate = conv_bn((count + 1) * width, self.channels[stage + 1])
            parts = {"InvRes": local, "mhca_blks": paths, "aggregate": aggregate}
            self.mhca_stages.append(nn.ModuleDict(parts))

    def forward(self, image: Maps) -> list[Maps]:
        x = self.stem(image)
        features = [x]
        for embeddings, stage in zip(self.patch_embed_stages, self.mhca_stages, strict=True):
            outputs = []
            for embed, block in zip(embeddings.patch_embeds, stage.mhca_blks, strict=True):
                x = embed(x)
                if not outputs:
                    outputs.append(x + stage.InvRes(x))
                outputs.append(block.MHCA_layers(x))
            x = stage.aggregate(torch.cat(outputs, 1))
            features.append(x)
        return features


def mirrored(inputs: int, outputs: int) -> nn.Module:
    """Return a 3 x 3 convolution that pads by reflection."""
    return chain(conv=nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="reflect"))


def conv_elu(inputs: int, outputs: int) -> nn.Module:
    """Return such a convolution with an ELU."""
    return chain(conv=mirrored(inputs, outputs), act=nn.ELU())


class Gated(nn.Module):
    """Squeeze-and-excitation, and then a convolution."""

    def __init__(self, inputs: int, outputs: int, adapter: bool = False) -> None:
        super().__init__()
        down = nn.Linear(inputs, inputs // 16, bias=False)
        up = nn.Linear(inputs // 16, inputs, bias=False)
        fc = nn.Sequential(down, nn.ReLU(), up, nn.Sigmoid())
        if adapter:
            self.ca = chain(fc=fc)
        else:
            self.fc = fc
        self.conv_se = nn.Conv2d(inputs, outputs, 3 if adapter else 1, padding="same")

    def forward(self, x: Maps) -> Maps:
        gate, conv = self.children()
        return conv(x * gate(x.mean((2, 3)))[..., None, None]).relu()


class Decoder(nn.Module):
    """The nested decoder. Node "ij" is the j-th at level i, and level 0 is the finest."""

    def __init__(self, channels: tuple[int, ...]) -> None:
        super().__init__()
        convs = {f"f{n}": Gated(channels[n], 32 << n, adapter=True) for n in (1, 2, 3, 4)}
        halving = {"00": 64, "01": 32, "02": 32, "03": 32, "04": 32, "10": 64, "11": 64, "12": 64}
        halving |= {"13": 64, "20": 128, "21": 128, "22": 128, "30": 256, "31": 256, "40": 512}
        convs |= {f"X_{node}_Conv_0": conv_elu(n, n // 2) for node, n in halving.items()}
        fusing = {"10": (96, 32), "20": (128, 64), "30": (256, 128), "11": (64, 32)}
        fusing |= {"21": (128, 64), "12": (64, 32), "04": (16, 16)}
        convs |= {f"X_{node}_Conv_1": conv_elu(*sizes) for node, sizes in fusing.items()}
        for node, sizes in {"02": (128, 64), "12": (192, 128), "03": (160, 64)}.items():
            convs[f"X_{node}_downsample"] = chain(conv=nn.Conv2d(*sizes, 1, bias=False))
        gated = {"31": (512, 256), "22": (384, 128), "13": (256, 64), "04": (192, 32)}
        convs |= {f"X_{node}_attention": Gated(*sizes) for node, sizes in gated.items()}
        convs |= {f"dispconv{n}": mirrored(16 << n, 1) for n in range(4)}
        self.convs = nn.ModuleDict(convs)
        self.decoder = nn.ModuleList(convs.values())  # the published files list them twice

    def forward(self, features: list[Maps]) -> list[Maps]:
        convs = self.convs

        def join(node: str, below: Maps, *left: Maps) -> Maps:
            return torch.cat([F.interpolate(convs[f"X_{node}_Conv_0"](below), None, 2), *left], 1)

        x00 = features[0]
        x10, x20, x30, x40 = (convs[f"f{n}"](features[n]) for n in (1, 2, 3, 4))
        x01 = convs.X_10_Conv_1(join("10", x10, x00))
        x11 = convs.X_20_Conv_1(join("20", x20, x10))
        x21 = convs.X_30_Conv_1(join("30", x30, x20))
        x31 = convs.X_31_attention(join("40", x40, x30))
        x02 = convs.X_11_Conv_1(convs.X_02_downsample(join("11", x11, x00, x01)))
        x12 = convs.X_21_Conv_1(convs.X_12_downsample(join("21", x21, x10, x11)))
        x22 = convs.X_22_attention(join("31", x31, x20, x21))
        x03 = convs.X_12_Conv_1(convs.X_03_downsample(join("12", x12, x00, x01, x02)))
        x13 = convs.X_13_attention(join("22", x22, x10, x11, x12))
        x04 = convs.X_04_attention(join("13", x13, x00, x01, x02, x03))
        maps = (convs.X_04_Conv_1(join("04", x04)), x04, x13, x22)
        return [convs[f"dispconv{n}"](x).float().sigmoid() for n, x in enumerate(maps)]
