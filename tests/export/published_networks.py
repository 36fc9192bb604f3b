"""The compared methods' depth networks in PyTorch, written from their descriptions.

Each is a function that draws its tensors as it needs them, under their published keys. It returns
depth at the image's size.
"""

import math

import torch
import torch.nn.functional as F


class Tensors(dict):
    def kernel(self, key, *shape):
        self[key] = torch.randn(shape) * 1.1 / math.prod(shape[1:]) ** 0.5
        return self[key]

    def vector(self, key, size, around=0.0):
        self[key] = around + 0.1 * torch.randn(size)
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
        return self.vector(f"{key}.weight", size, 1), self.vector(f"{key}.bias", size)

    def batch_norm(self, key, x):
        self[f"{key}.num_batches_tracked"], size = torch.tensor(7), x.shape[1]
        mean = self.vector(f"{key}.running_mean", size)
        return F.batch_norm(
            x, mean, self.vector(f"{key}.running_var", size, 1.4), *self.affine(key, size)
        )

    def layer_norm(self, key, x):
        return F.layer_norm(x, x.shape[-1:], *self.affine(key, x.shape[-1]), 1e-6)

    def group_norm(self, key, x):
        return F.group_norm(x, 16, *self.affine(key, x.shape[1]))


def doubled(x, mode="nearest"):
    return F.interpolate(x, scale_factor=2, mode=mode)


def between(sigmoid):
    return 1 / (0.01 + 9.99 * sigmoid)


def resnet(t, prefix, x):
    x = t.batch_norm(f"{prefix}bn1", t.conv(f"{prefix}conv1", x, 64, 7, 2, False)).relu()
    features, x = [x], F.max_pool2d(x, 3, 2, 1)
    for stage in range(4):
        for block in range(2):
            at, width, stride = (
                f"{prefix}layer{stage + 1}.{block}.",
                64 << stage,
                2 if stage and not block else 1,
            )
            y = t.batch_norm(at + "bn1", t.conv(at + "conv1", x, width, 3, stride, False)).relu()
            y = t.batch_norm(at + "bn2", t.conv(at + "conv2", y, width, 3, 1, False))
            if stride == 2:
                x = t.batch_norm(
                    at + "downsample.1", t.conv(at + "downsample.0", x, width, 1, 2, False)
                )
            x = (x + y).relu()
        features.append(x)
    return features


def u_net(t, features, block, head, mode="nearest"):
    """`block` names ten convolutions from the coarsest, and `head` four from the finest."""
    *skips, x = features
    for n in range(5):
        x = doubled(F.elu(t.mirrored(block(2 * n), x, 256 >> n)), mode)
        x = F.elu(
            t.mirrored(block(2 * n + 1), torch.cat([x, *skips[::-1][n : n + 1]], 1), 256 >> n)
        )
        if n:
            logits = t.mirrored(head(4 - n), x, 1)
    return logits.sigmoid()


def sc_depth(image):
    t, at = Tensors(), "depth_net.decoder."
    features = resnet(t, "depth_net.encoder.encoder.", (image - 0.45) / 0.225)
    names = (
        lambda n: f"{at}upconvs{n % 2}.{n // 2}.conv.conv",
        lambda n: f"{at}dispconvs.{n}.conv",
    )
    depth = 1 / (10 * u_net(t, features, *names, "bilinear") + 0.01)
    t.vector("pose_net.decoder.conv_squeeze.bias", 256)
    return {"last.ckpt": t}, depth


def sgdepth(image):
    t, (mean, deviation) = Tensors(), torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    features = resnet(
        t, "common.encoder.encoder.", (image - mean[:, None, None]) / deviation[:, None, None]
    )
    names = (
        lambda n: f"{'depth' if n else 'common'}.decoder.blocks.step_{n}.conv",
        lambda n: f"depth.multires.convs.{n}",
    )
    depth = between(u_net(t, features, *names))
    t.vector("seg.multires.convs.0.bias", 20)
    return {"model.pth": t}, depth


def dynadepth(image):
    encoder, decoder = Tensors(), Tensors()
    features = resnet(encoder, "encoder.", (image - 0.45) / 0.225)
    sigmoid = u_net(decoder, features, "decoder.{}.conv.conv".format, "decoder.1{}.conv".format)
    return {"encoder.pth": encoder, "depth.pth": decoder}, 5.4 * between(sigmoid)


def _mlp(t, at, x):
    x = t.linear(at + "pwconv2", F.gelu(t.linear(at + "pwconv1", x, 6 * x.shape[3])), x.shape[3])
    return (t.vector(at + "gamma", x.shape[3], 0.5) * x).permute(0, 3, 1, 2)


def _attention(t, at, x, positions):
    (_, c, h, w), u = x.shape, x
    if positions:
        angles = [
            2
            * math.pi
            * torch.arange(1, n + 1)[:, None]
            / (n + 1e-6)
            / 1e4 ** (torch.arange(16) / 16)
            for n in (h, w)
        ]
        rows, columns = (torch.stack([a.sin(), a.cos()], 2).flatten(1).T for a in angles)
        waves = torch.cat([rows[:, :, None].expand(32, h, w), columns[:, None].expand(32, h, w)])
        u = x + t.conv(at + "pos_embd.token_projection", waves[None], c, 1)
    u = u[0].flatten(1).T
    q, k, v = t.linear(at + "xca.qkv", t.layer_norm(at + "norm_xca", u), 3 * c).T.reshape(
        3, 8, c // 8, -1
    )
    scores = (
        F.normalize(q, dim=2)
        @ F.normalize(k, dim=2).mT
        * t.vector(at + "xca.temperature", (8, 1, 1), 3)
    )
    mixed = t.linear(at + "xca.proj", (scores.softmax(2) @ v).reshape(c, -1).T, c)
    y = u + t.vector(at + "gamma_xca", c, 0.5) * mixed
    return x + _mlp(t, at, t.layer_norm(at + "norm", y).reshape(1, h, w, c))


def lite_mono(image):
    t, decoder, features = Tensors(), Tensors(), []
    x = small = (image - 0.45) / 0.225
    for n in range(3):
        at = f"downsample_layers.0.{n}."
        x = F.gelu(
            t.batch_norm(at + "bn_gelu.bn", t.conv(at + "conv", x, 48, 3, 1 if n else 2, False))
        )
    earlier, dilations = [x], ((1, 2, 3), (1, 2, 3), (1, 2, 3, 1, 2, 3, 2, 4, 6))
    for stage, width in enumerate((48, 80, 128)):
        small, key = (
            F.avg_pool2d(small, 3, 2, 1),
            f"downsample_layers.{stage}.0.conv" if stage else "stem2.0.conv",
        )
        x = opened = t.conv(key, torch.cat([*earlier, small], 1), width, 3, 2, False)
        for n, dilation in enumerate(dilations[stage]):
            at = f"stages.{stage}.{n}."
            y = F.conv2d(
                x,
                t.kernel(at + "ddwconv.conv.weight", width, 1, 3, 3),
                None,
                1,
                dilation,
                dilation,
                width,
            )
            x = x + _mlp(t, at, t.batch_norm(at + "bn1", y).permute(0, 2, 3, 1))
            t.affine(at + "norm", width)
        features.append(x := _attention(t, f"stages.{stage}.{n + 1}.", x, not stage))
        earlier = [opened, x]
    for n, width in enumerate((64, 40, 24)):
        x = doubled(F.elu(decoder.mirrored(f"decoder.{2 * n}.conv.conv", x, width)), "bilinear")
        x = torch.cat([x, *features[::-1][n + 1 : n + 2]], 1)
        x = F.elu(decoder.mirrored(f"decoder.{2 * n + 1}.conv.conv", x, width))
        logits = decoder.mirrored(f"decoder.{8 - n}.conv", x, 1)
    return {"encoder.pth": t, "depth.pth": decoder}, between(doubled(logits, "bilinear").sigmoid())


def packnet(image):
    t, net = Tensors(), "model.depth_net."

    def unit(key, x, outputs, size=3):
        return F.elu(
            t.group_norm(f"{net}{key}.normalize", t.conv(f"{net}{key}.conv_base", x, outputs, size))
        )

    def expand(key, x):
        kernel = t.kernel(f"{net}{key}.conv3d.weight", 8, 1, 3, 3, 3)
        return F.conv3d(
            x[:, None], kernel, t.vector(f"{net}{key}.conv3d.bias", 8), padding=1
        ).flatten(1, 2)

    skips = [unit("pre_calc", image, 64, 5)]
    x = unit("conv1", skips[0], 64, 7)
    for n, (width, blocks) in enumerate(((64, 0), (64, 2), (128, 2), (256, 3), (512, 3)), 1):
        for at in (f"conv{n}.{block}." for block in range(blocks)):
            y = unit(at + "conv2", unit(at + "conv1", x, width), width)
            x = F.elu(
                t.group_norm(f"{net}{at}normalize", y + t.conv(f"{net}{at}conv3", x, width, 1))
            )
        skips.append(
            x := unit(
                f"pack{n}.conv",
                expand(f"pack{n}", F.pixel_unshuffle(x, 2)),
                width,
                3 if blocks else 5,
            )
        )
    coarser = []
    for n, width in ((5, 512), (4, 256), (3, 128), (2, 64), (1, 64)):
        x = F.pixel_shuffle(expand(f"unpack{n}", unit(f"unpack{n}.conv", x, width // 2)), 2)
        x = unit(f"iconv{n}", torch.cat([x, skips[n - 1], *map(doubled, coarser)], 1), width)
        if n < 5:
            coarser = [2 * t.conv(f"{net}disp{n}_layer.conv1", x, 1, 3).sigmoid()]
    t.vector("model.pose_net.pose_pred.bias", 12)
    return {"PackNet01_MR_velsup_CStoK.ckpt": t}, 1 / coarser[0]


def hr_depth(image):
    """MonoViT's decoder, less its adapters."""
    import torch_monovit

    encoder, decoder = Tensors(), torch_monovit.Decoder((64, 64, 128, 256, 512))
    for name, tensor in decoder.state_dict().items():
        tensor.copy_(Tensors().kernel(name, *tensor.shape) * (1 if tensor.ndim > 1 else 0.1))
    decoder.convs.update({f"f{n}": torch.nn.Identity() for n in (1, 2, 3, 4)})
    tensors = {k.replace("dispconv", "dispConvScale"): v for k, v in decoder.state_dict().items()}
    sigmoid = decoder(resnet(encoder, "encoder.", (image - 0.45) / 0.225))[0]
    return {"encoder.pth": encoder, "depth.pth": tensors}, between(sigmoid.detach())
