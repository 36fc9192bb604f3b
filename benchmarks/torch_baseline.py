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
    """A convolution and its batch normalisation."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Float[Tensor, "b i h w"]) -> Float[Tensor, "b o oh ow"]:
        return self.norm(self.conv(x))


class Block(nn.Module):
    """ResNet's basic block. One that doubles the width also halves the size."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.units = nn.ModuleList([ConvNorm(inputs, width, 3, stride), ConvNorm(width, width, 3)])
        self.shortcut = ConvNorm(inputs, width, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Float[Tensor, "b i h w"]) -> Float[Tensor, "b o oh ow"]:
        return self.units[1](self.units[0](x).relu_()).add_(self.shortcut(x)).relu_()


class ResNet18(nn.Module):
    """The encoder. It gives five feature maps, the finest first."""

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
            x = stage(x)
            features.append(x)
        return features


class Decoder(nn.Module):
    """The U-Net decoder. It gives a sigmoid output at four scales, the finest first."""

    def __init__(self) -> None:
        super().__init__()

        def conv(inputs: int, outputs: int) -> nn.Module:
            return nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="reflect")

        widths = (16, 32, 64, 128, 256)
        self.reduce = nn.ModuleList(conv(2 * width, width) for width in widths)
        self.merge = nn.ModuleList(map(conv, (16, 96, 128, 256, 512), widths))
        self.heads = nn.ModuleList(conv(width, 1) for width in widths[:4])

    def forward(self, features: list[Float[Tensor, "b _ _ _"]]) -> list[Float[Tensor, "b 1 _ _"]]:
        x = features[4]
        outputs = []
        for level in (4, 3, 2, 1, 0):
            x = F.interpolate(F.elu_(self.reduce[level](x)), scale_factor=2.0)
            if level:
                x = torch.cat([x, features[level - 1]], 1)
            x = F.elu_(self.merge[level](x))
            if level < 4:
                outputs.insert(0, self.heads[level](x).float().sigmoid())
        return outputs


class Pose(nn.Module):
    """From two stacked frames to a rotation vector and a translation."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = ResNet18(6)
        sizes = ((512, 1), (256, 3), (256, 3))
        self.convs = nn.ModuleList(
            nn.Conv2d(inputs, 256, size, padding=size // 2) for inputs, size in sizes
        )
        self.head = nn.Linear(256, 6)

    def forward(self, pairs: Float[Tensor, "b 6 h w"]) -> Float[Tensor, "b 6"]:
        x = self.encoder(pairs)[-1]
        for conv in self.convs:
            x = conv(x).relu_()
        return 0.01 * self.head(x.mean((2, 3))).float()


class Networks(nn.Module):
    """The depth network and the pose network."""

    def __init__(self) -> None:
        super().__init__()
        self.depth = nn.ModuleDict({"encoder": ResNet18(3), "decoder": Decoder()})
        self.pose = Pose()

    def forward(
        self, target: Float[Tensor, "b 3 h w"], pairs: Float[Tensor, "2*b 6 h w"]
    ) -> tuple[list[Float[Tensor, "b 1 _ _"]], Float[Tensor, "2*b 6"]]:
        return self.depth["decoder"](self.depth["encoder"](target)), self.pose(pairs)


def from_jaxdepth(arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
    """Return weights or gradients under PyTorch's names and in its order of axes."""
    tensors = {}
    for name, array in arrays.items():
        path, _, leaf = name.rpartition(".")
        array = array.transpose(3, 2, 0, 1) if array.ndim == 4 else array.T
        tensors[f"{path}.{_LEAVES.get(leaf, leaf)}"] = torch.tensor(array)
    return tensors


def _error(a: Float[Tensor, "b 3 h w"], b: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b h w"]:
    """Return the photometric error of each pixel, from SSIM and the absolute difference."""
    x = F.pad(a, (1, 1, 1, 1), "reflect")
    y = F.pad(b, (1, 1, 1, 1), "reflect")
    mean_x = F.avg_pool2d(x, 3, 1)
    mean_y = F.avg_pool2d(y, 3, 1)
    product_of_means = mean_x * mean_y
    squared_means = mean_x * mean_x + mean_y * mean_y
    variances = F.avg_pool2d(x * x + y * y, 3, 1) - squared_means
    covariance = F.avg_pool2d(x * y, 3, 1) - product_of_means
    ssim = (2 * product_of_means + 1e-4) * (2 * covariance + 9e-4)
    ssim = ssim / ((squared_means + 1e-4) * (variances + 9e-4))
    return (0.85 * (0.5 - 0.5 * ssim).clamp(0, 1) + 0.15 * (a - b).abs()).mean(1)


def projections(
    motion: Float[Tensor, "2*b 6"], camera: Float[Tensor, "b 3 3"]
) -> list[Float[Tensor, "b 3 4"]]:
    """Return the matrices from the target camera to the previous and the next frame's pixels."""
    angle = motion[:, :3].norm(dim=1)[:, None, None]
    eye = torch.eye(3, device=motion.device)
    cross = torch.linalg.cross(eye[None], motion[:, None, :3]) / (angle + 1e-12)
    rotation = eye + angle.sin() * cross + (1 - angle.cos()) * cross @ cross
    rotation_in, rotation_out = rotation.chunk(2)
    translation_in, translation_out = motion[:, 3:, None].chunk(2)
    # The first motion leads from the previous frame to the target, so it is inverted.
    to_previous = torch.cat([rotation_in.mT, -rotation_in.mT @ translation_in], 2)
    to_next = torch.cat([rotation_out, translation_out], 2)
    return [camera @ to_previous, camera @ to_next]


def scale_loss(
    output: Float[Tensor, "b 1 h w"],
    frames: Float[Tensor, "3 b 3 h w"],
    rays: Float[Tensor, "b 3 h*w"],
    to_pixels: list[Float[Tensor, "b 3 4"]],
    unwarped: Float[Tensor, "b h w"],
) -> Float[Tensor, ""]:
    """Return the photometric term of one decoder output, which is already at full size."""
    height, width = output.shape[2:]
    points = rays / (0.01 + 9.99 * output.flatten(2))
    least = unwarped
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
    """Return the photometric and the smoothness term, averaged over the scales."""
    unwarped = torch.minimum(_error(frames[0], frames[1]), _error(frames[2], frames[1]))
    unwarped = unwarped + 1e-5 * torch.randn_like(unwarped)
    to_pixels = projections(motion, camera)
    total = 0
    for scale, output in enumerate(outputs):
        full = F.interpolate(output, frames.shape[3:], mode="bilinear")
        total = total + photometric(full, frames, rays, to_pixels, unwarped)
        normalised = output / (output.mean((2, 3), keepdim=True) + 1e-7)
        guide = F.avg_pool2d(frames[1], 2**scale)
        for axis in (2, 3):
            edges = guide.diff(dim=axis).abs().mean(1, keepdim=True)
            smoothness = (normalised.diff(dim=axis).abs() * (-edges).exp()).mean()
            total = total + 1e-3 / 2**scale * smoothness
    return total / len(outputs)
