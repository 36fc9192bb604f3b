"""Monodepth2's networks and loss in plain PyTorch, to measure jaxdepth against.

Modules carry jaxdepth's names, so that both sides can start from the same weights.
"""

from collections.abc import Callable

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "variance": "running_var"}


class ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Float[Tensor, "b i h w"]) -> Float[Tensor, "b o oh ow"]:
        return self.norm(self.conv(x))


class Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.units = nn.ModuleList([ConvNorm(inputs, width, 3, stride), ConvNorm(width, width, 3)])
        self.shortcut = ConvNorm(inputs, width, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Float[Tensor, "b i h w"]) -> Float[Tensor, "b o oh ow"]:
        return self.units[1](self.units[0](x).relu_()).add_(self.shortcut(x)).relu_()


class ResNet18(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.stem = ConvNorm(channels, 64, 7, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
            for width in (64, 128, 256, 512)
        )

    def forward(self, image: Float[Tensor, "b c h w"]) -> list[Float[Tensor, "b _ _ _"]]:
        features = [self.stem((image - 0.45) / 0.225).relu_()]
        x = F.max_pool2d(features[0], 3, 2, 1)
        for stage in self.stages:
            features.append(x := stage(x))
        return features


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def conv(inputs: int, outputs: int) -> nn.Module:
            return nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="reflect")

        widths = (16, 32, 64, 128, 256)
        self.reduce = nn.ModuleList(conv(2 * width, width) for width in widths)
        self.merge = nn.ModuleList(map(conv, (16, 96, 128, 256, 512), widths))
        self.heads = nn.ModuleList(conv(width, 1) for width in widths[:4])

    def forward(self, features: list[Float[Tensor, "b _ _ _"]]) -> list[Float[Tensor, "b 1 _ _"]]:
        x, outputs = features[4], []
        for level in (4, 3, 2, 1, 0):
            x = F.interpolate(F.elu_(self.reduce[level](x)), scale_factor=2.0)
            x = F.elu_(self.merge[level](torch.cat([x, features[level - 1]], 1) if level else x))
            if level < 4:
                outputs.insert(0, self.heads[level](x).float().sigmoid())
        return outputs


class Pose(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = ResNet18(6)
        sizes = ((512, 1), (256, 3), (256, 3))
        self.convs = nn.ModuleList(nn.Conv2d(i, 256, k, padding=k // 2) for i, k in sizes)
        self.head = nn.Linear(256, 6)

    def forward(self, pairs: Float[Tensor, "b 6 h w"]) -> Float[Tensor, "b 6"]:
        x = self.encoder(pairs)[-1]
        for conv in self.convs:
            x = conv(x).relu_()
        return 0.01 * self.head(x.mean((2, 3))).float()


class Networks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.depth = nn.ModuleDict({"encoder": ResNet18(3), "decoder": Decoder()})
        self.pose = Pose()

    def forward(
        self, target: Float[Tensor, "b 3 h w"], pairs: Float[Tensor, "2*b 6 h w"]
    ) -> tuple[list[Float[Tensor, "b 1 _ _"]], Float[Tensor, "2*b 6"]]:
        return self.depth["decoder"](self.depth["encoder"](target)), self.pose(pairs)


def from_jaxdepth(arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
    """Weights or gradients, under PyTorch's names and in its order of axes."""
    tensors = {}
    for name, array in arrays.items():
        path, _, leaf = name.rpartition(".")
        array = array.transpose(3, 2, 0, 1) if array.ndim == 4 else array.T
        tensors[f"{path}.{_LEAVES.get(leaf, leaf)}"] = torch.tensor(array)
    return tensors


def _error(a: Float[Tensor, "b 3 h w"], b: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b h w"]:
    x, y = (F.pad(image, (1, 1, 1, 1), "reflect") for image in (a, b))
    mx, my, squares, xy = (F.avg_pool2d(z, 3, 1) for z in (x, y, x * x + y * y, x * y))
    product, means = mx * my, mx * mx + my * my
    ssim = (2 * product + 1e-4) * (2 * (xy - product) + 9e-4)
    ssim = ssim / ((means + 1e-4) * (squares - means + 9e-4))
    return (0.85 * (0.5 - 0.5 * ssim).clamp(0, 1) + 0.15 * (a - b).abs()).mean(1)


def projections(
    motion: Float[Tensor, "2*b 6"], camera: Float[Tensor, "b 3 3"]
) -> list[Float[Tensor, "b 3 4"]]:
    """From the target camera's frame to the pixels of the previous, then the next frame."""
    angle = motion[:, :3].norm(dim=1)[:, None, None]
    eye = torch.eye(3, device=motion.device)
    cross = torch.linalg.cross(eye[None], motion[:, None, :3]) / (angle + 1e-12)
    rotation = eye + angle.sin() * cross + (1 - angle.cos()) * cross @ cross
    (back, forth), (came, goes) = rotation.chunk(2), motion[:, 3:, None].chunk(2)
    return [camera @ torch.cat(m, 2) for m in ((back.mT, -back.mT @ came), (forth, goes))]


def scale_loss(
    output: Float[Tensor, "b 1 h w"],
    frames: Float[Tensor, "3 b 3 h w"],
    rays: Float[Tensor, "b 3 h*w"],
    to_pixels: list[Float[Tensor, "b 3 4"]],
    unwarped: Float[Tensor, "b h w"],
) -> Float[Tensor, ""]:
    """The photometric term of one decoder output, already at full size."""
    height, width = output.shape[2:]
    points, least = rays / (0.01 + 9.99 * output.flatten(2)), unwarped
    for source, matrix in zip((frames[0], frames[2]), to_pixels, strict=True):
        u, v, z = (matrix[..., :3] @ points + matrix[..., 3:]).unflatten(2, (height, -1)).unbind(1)
        grid = torch.stack([u / z * (2 / (width - 1)) - 1, v / z * (2 / (height - 1)) - 1], -1)
        warped = F.grid_sample(source, grid, padding_mode="border", align_corners=True)
        least = torch.minimum(least, _error(warped, frames[1]))
    return least.mean()


def loss(
    outputs: list[Float[Tensor, "b 1 _ _"]],
    motion: Float[Tensor, "2*b 6"],
    frames: Float[Tensor, "3 b 3 h w"],
    camera: Float[Tensor, "b 3 3"],
    rays: Float[Tensor, "b 3 h*w"],
    photometric: Callable[..., Tensor] = scale_loss,
) -> Float[Tensor, ""]:
    """L_p + L_e. The errors of the unwarped frames are computed once for all scales."""
    unwarped = torch.minimum(_error(frames[0], frames[1]), _error(frames[2], frames[1]))
    unwarped = unwarped + 1e-5 * torch.randn_like(unwarped)
    to_pixels, total = projections(motion, camera), 0
    for scale, output in enumerate(outputs):
        full = F.interpolate(output, frames.shape[3:], mode="bilinear")
        total = total + photometric(full, frames, rays, to_pixels, unwarped)
        unit = output / (output.mean((2, 3), keepdim=True) + 1e-7)
        guide = F.avg_pool2d(frames[1], 2**scale)
        for axis in (2, 3):
            edges = guide.diff(dim=axis).abs().mean(1, keepdim=True)
            total = total + 1e-3 / 2**scale * (unit.diff(dim=axis).abs() * (-edges).exp()).mean()
    return total / len(outputs)
