"""Published depth networks in PyTorch, written from their descriptions and apart from our ports.

Each is a function of an image. It draws random tensors as it needs them, under their published
keys. It returns the contents of its files by name, and the depth at the image's size.
"""

import math
import runpy
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.nn.functional as F

torch_monovit = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/torch_monovit.py"))
)


class Tensors(dict):
    """A state dictionary whose methods draw a layer's tensors, and apply that layer."""

    def kernel(self, key, *shape):
        # Uniform numbers are quicker to draw than normal ones, and PackNet has 128 million.
        bound = 1.1 * (3 / math.prod(shape[1:])) ** 0.5
        self[key] = torch.empty(shape).uniform_(-bound, bound)
        return self[key]

    def vector(self, key, size, mean=0.0):
        self[key] = mean + 0.1 * torch.randn(size)
        return self[key]

    def conv(self, key, x, outputs, size, stride=1, bias=True, mode="constant"):
        kernel = self.kernel(f"{key}.weight", outputs, x.shape[1], size, size)
        bias = self.vector(f"{key}.bias", outputs) if bias else None
        return F.conv2d(F.pad(x, [size // 2] * 4, mode), kernel, bias, stride)

    def mirrored(self, key, x, outputs):
        return self.conv(key, x, outputs, 3, mode="reflect")

    def linear(self, key, x, outputs):
        kernel = self.kernel(f"{key}.weight", outputs, x.shape[-1])
        return F.linear(x, kernel, self.vector(f"{key}.bias", outputs))

    def affine(self, key, size):
        return self.vector(f"{key}.weight", size, mean=1), self.vector(f"{key}.bias", size)

    def conv_norm(self, conv_key, norm_key, x, outputs, size, stride=1):
        return self.batch_norm(norm_key, self.conv(conv_key, x, outputs, size, stride, bias=False))

    def batch_norm(self, key, x):
        channels = x.shape[1]
        self[f"{key}.num_batches_tracked"] = torch.tensor(7)
        mean = self.vector(f"{key}.running_mean", channels)
        variance = self.vector(f"{key}.running_var", channels, mean=1.4)
        return F.batch_norm(x, mean, variance, *self.affine(key, channels))

    def layer_norm(self, key, x):
        return F.layer_norm(x, x.shape[-1:], *self.affine(key, x.shape[-1]), 1e-6)

    def group_norm(self, key, x):
        return F.group_norm(x, 16, *self.affine(key, x.shape[1]))


def doubled(x, mode="nearest"):
    return F.interpolate(x, scale_factor=2, mode=mode)


def standardised(image):
    return (image - 0.45) / 0.225


def depth_of(sigmoid):
    """Return Monodepth2's depth, which is between 0.1 and 100."""
    return 1 / (0.01 + 9.99 * sigmoid)


def resnet18(tensors, prefix, x):
    x = tensors.conv_norm(f"{prefix}conv1", f"{prefix}bn1", x, 64, 7, 2).relu()
    features = [x]
    x = F.max_pool2d(x, 3, 2, 1)
    for stage, width in enumerate((64, 128, 256, 512), start=1):
        for block in range(2):
            key = f"{prefix}layer{stage}.{block}"
            stride = 2 if stage > 1 and block == 0 else 1
            y = tensors.conv_norm(f"{key}.conv1", f"{key}.bn1", x, width, 3, stride).relu()
            y = tensors.conv_norm(f"{key}.conv2", f"{key}.bn2", y, width, 3)
            if stride == 2:
                x = tensors.conv_norm(f"{key}.downsample.0", f"{key}.downsample.1", x, width, 1, 2)
            x = (x + y).relu()
        features.append(x)
    return features


def u_net(tensors, features, conv_key, head_key, mode="nearest"):
    """Return the finest sigmoid of Monodepth2's decoder.

    `conv_key(n)` names its ten convolutions from the coarsest, and `head_key(n)` its four heads
    from the finest.
    """
    *skips, x = features
    for level, width in enumerate((256, 128, 64, 32, 16)):
        x = doubled(F.elu(tensors.mirrored(conv_key(2 * level), x, width)), mode)
        if skips:
            x = torch.cat([x, skips.pop()], 1)
        x = F.elu(tensors.mirrored(conv_key(2 * level + 1), x, width))
        if level > 0:
            logits = tensors.mirrored(head_key(4 - level), x, 1)
    return logits.sigmoid()


def monodepth2(image):
    encoder = Tensors()
    decoder = Tensors()
    features = resnet18(encoder, "encoder.", standardised(image))
    encoder.linear("encoder.fc", features[-1].mean((2, 3)), 1000)  # stored, and never used
    sigmoid = u_net(decoder, features, "decoder.{}.conv.conv".format, "decoder.1{}.conv".format)
    return {"encoder.pth": encoder, "depth.pth": decoder}, depth_of(sigmoid)


def monodepth2_pose(earlier, later):
    """Return the two files, and the rotation's three numbers followed by the translation's."""
    encoder = Tensors()
    decoder = Tensors()
    x = resnet18(encoder, "encoder.", standardised(torch.cat([earlier, later], 1)))[-1]
    for index, size in enumerate((1, 3, 3)):
        x = decoder.conv(f"net.{index}", x, 256, size).relu()
    motion = 0.01 * decoder.conv("net.3", x, 12, 1).mean((2, 3))[0, :6]
    return {"pose_encoder.pth": encoder, "pose.pth": decoder}, motion


def dynadepth(image):
    files, depth = monodepth2(image)
    return files, 5.4 * depth


def sc_depth(image):
    tensors = Tensors()
    features = resnet18(tensors, "depth_net.encoder.encoder.", standardised(image))
    sigmoid = u_net(
        tensors,
        features,
        lambda n: f"depth_net.decoder.upconvs{n % 2}.{n // 2}.conv.conv",
        lambda n: f"depth_net.decoder.dispconvs.{n}.conv",
        "bilinear",
    )
    tensors.vector("pose_net.decoder.conv_squeeze.bias", 256)
    return {"last.ckpt": tensors}, 1 / (10 * sigmoid + 0.01)


def sgdepth(image):
    tensors = Tensors()
    mean = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
    deviation = torch.tensor([0.229, 0.224, 0.225])[:, None, None]
    features = resnet18(tensors, "common.encoder.encoder.", (image - mean) / deviation)
    sigmoid = u_net(
        tensors,
        features,
        lambda n: f"{'depth' if n else 'common'}.decoder.blocks.step_{n}.conv",
        lambda n: f"depth.multires.convs.{n}",
    )
    tensors.vector("seg.multires.convs.0.bias", 20)
    return {"model.pth": tensors}, depth_of(sigmoid)


def _lite_mono_mlp(tensors, key, x):
    """Take a map with its channels last, and return one with its channels first."""
    channels = x.shape[3]
    x = F.gelu(tensors.linear(f"{key}.pwconv1", x, 6 * channels))
    x = tensors.linear(f"{key}.pwconv2", x, channels)
    return (tensors.vector(f"{key}.gamma", channels, mean=0.5) * x).permute(0, 3, 1, 2)


def _lite_mono_dilated_block(tensors, key, x, dilation):
    channels = x.shape[1]
    kernel = tensors.kernel(f"{key}.ddwconv.conv.weight", channels, 1, 3, 3)
    y = F.conv2d(x, kernel, padding=dilation, dilation=dilation, groups=channels)
    y = tensors.batch_norm(f"{key}.bn1", y)
    tensors.affine(f"{key}.norm", channels)  # stored, and never used
    return x + _lite_mono_mlp(tensors, key, y.permute(0, 2, 3, 1))


def _waves(size):
    """Return 32 sines and cosines for each of `size` positions."""
    turns = 2 * math.pi * torch.arange(1, size + 1)[:, None] / (size + 1e-6)
    angles = turns / 1e4 ** (torch.arange(16) / 16)
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1).T


def _lite_mono_attention_block(tensors, key, x, adds_positions):
    _, channels, height, width = x.shape
    y = x
    if adds_positions:
        of_rows = _waves(height)[:, :, None].expand(32, height, width)
        of_columns = _waves(width)[:, None].expand(32, height, width)
        waves = torch.cat([of_rows, of_columns])[None]
        y = x + tensors.conv(f"{key}.pos_embd.token_projection", waves, channels, 1)
    pixels = y[0].flatten(1).T

    normalised = tensors.layer_norm(f"{key}.norm_xca", pixels)
    qkv = tensors.linear(f"{key}.xca.qkv", normalised, 3 * channels)
    queries, keys, values = qkv.T.reshape(3, 8, channels // 8, -1)
    temperature = tensors.vector(f"{key}.xca.temperature", (8, 1, 1), mean=3)
    scores = F.normalize(queries, dim=2) @ F.normalize(keys, dim=2).mT * temperature
    mixed = (scores.softmax(2) @ values).reshape(channels, -1).T
    mixed = tensors.linear(f"{key}.xca.proj", mixed, channels)
    pixels = pixels + tensors.vector(f"{key}.gamma_xca", channels, mean=0.5) * mixed

    y = tensors.layer_norm(f"{key}.norm", pixels).reshape(1, height, width, channels)
    return x + _lite_mono_mlp(tensors, key, y)


def _lite_mono_encoder(tensors, image):
    pooled_image = standardised(image)
    x = pooled_image
    for index, stride in enumerate((2, 1, 1)):
        key = f"downsample_layers.0.{index}"
        x = F.gelu(tensors.conv_norm(f"{key}.conv", f"{key}.bn_gelu.bn", x, 48, 3, stride))

    stages = (
        ("stem2.0.conv", 48, (1, 2, 3)),
        ("downsample_layers.1.0.conv", 80, (1, 2, 3)),
        ("downsample_layers.2.0.conv", 128, (1, 2, 3, 1, 2, 3, 2, 4, 6)),
    )
    features = []
    from_stage_before = [x]
    for stage, (opening, width, dilations) in enumerate(stages):
        pooled_image = F.avg_pool2d(pooled_image, 3, 2, 1)
        joined = torch.cat([*from_stage_before, pooled_image], 1)
        stage_input = tensors.conv(opening, joined, width, 3, 2, bias=False)
        x = stage_input
        for block, dilation in enumerate(dilations):
            x = _lite_mono_dilated_block(tensors, f"stages.{stage}.{block}", x, dilation)
        x = _lite_mono_attention_block(tensors, f"stages.{stage}.{len(dilations)}", x, stage == 0)
        features.append(x)
        from_stage_before = [stage_input, x]
    return features


def lite_mono(image):
    encoder = Tensors()
    decoder = Tensors()
    *skips, x = _lite_mono_encoder(encoder, image)
    for level, width in enumerate((64, 40, 24)):
        x = doubled(F.elu(decoder.mirrored(f"decoder.{2 * level}.conv.conv", x, width)), "bilinear")
        if skips:
            x = torch.cat([x, skips.pop()], 1)
        x = F.elu(decoder.mirrored(f"decoder.{2 * level + 1}.conv.conv", x, width))
        logits = decoder.mirrored(f"decoder.{8 - level}.conv", x, 1)
    sigmoid = doubled(logits, "bilinear").sigmoid()
    return {"encoder.pth": encoder, "depth.pth": decoder}, depth_of(sigmoid)


def packnet(image):
    tensors = Tensors()

    def unit(key, x, outputs, size=3):
        x = tensors.conv(f"{key}.conv_base", x, outputs, size)
        return F.elu(tensors.group_norm(f"{key}.normalize", x))

    def residual(key, x, outputs):
        y = unit(f"{key}.conv2", unit(f"{key}.conv1", x, outputs), outputs)
        shortcut = tensors.conv(f"{key}.conv3", x, outputs, 1)
        return F.elu(tensors.group_norm(f"{key}.normalize", y + shortcut))

    def expand(key, x):
        kernel = tensors.kernel(f"{key}.conv3d.weight", 8, 1, 3, 3, 3)
        bias = tensors.vector(f"{key}.conv3d.bias", 8)
        return F.conv3d(x[:, None], kernel, bias, padding=1).flatten(1, 2)

    skips = [unit("pre_calc", image, 64, 5)]
    x = unit("conv1", skips[0], 64, 7)
    for stage, (width, blocks) in enumerate(((64, 0), (64, 2), (128, 2), (256, 3), (512, 3)), 1):
        for block in range(blocks):
            x = residual(f"conv{stage}.{block}", x, width)
        x = expand(f"pack{stage}", F.pixel_unshuffle(x, 2))
        x = unit(f"pack{stage}.conv", x, width, 5 if stage == 1 else 3)
        skips.append(x)

    inverse_depth = None
    for stage, width in ((5, 512), (4, 256), (3, 128), (2, 64), (1, 64)):
        x = expand(f"unpack{stage}", unit(f"unpack{stage}.conv", x, width // 2))
        inputs = [F.pixel_shuffle(x, 2), skips[stage - 1]]
        if inverse_depth is not None:
            inputs.append(doubled(inverse_depth))
        x = unit(f"iconv{stage}", torch.cat(inputs, 1), width)
        if stage < 5:
            inverse_depth = 2 * tensors.conv(f"disp{stage}_layer.conv1", x, 1, 3).sigmoid()

    stored = {f"model.depth_net.{key}": tensor for key, tensor in tensors.items()}
    stored["model.pose_net.pose_pred.bias"] = torch.zeros(12)
    return {"PackNet01_MR_velsup_CStoK.ckpt": stored}, 1 / inverse_depth


def hr_depth(image):
    """Its decoder is MonoViT's, without the attention on the feature maps."""
    encoder = Tensors()
    features = resnet18(encoder, "encoder.", standardised(image))
    decoder = torch_monovit.Decoder((64, 64, 128, 256, 512)).requires_grad_(False)
    decoder.convs.update({f"f{n}": torch.nn.Identity() for n in (1, 2, 3, 4)})
    for tensor in decoder.parameters():
        tensor.normal_(0, 1.1 / tensor[0].numel() ** 0.5 if tensor.ndim > 1 else 0.1)
    stored = {
        key.replace("dispconv", "dispConvScale"): tensor
        for key, tensor in decoder.state_dict().items()
    }
    return {"encoder.pth": encoder, "depth.pth": stored}, depth_of(decoder(features)[0])
