"""Depth Anything with random weights, in folders that `transformers` itself has saved."""

import pytest

from jaxdepth.data.specs import open_dataset
from jaxdepth.formats.images import resize_image

# The encoder's width, heads, layers and taps, then the neck's and the fusion's widths.
SIZES = {
    "tiny": (32, 2, 4, [1, 2, 3, 4], [8, 16, 16, 32], 32),
    "small": (384, 6, 12, [3, 6, 9, 12], [48, 96, 192, 384], 64),
    "base": (768, 12, 12, [3, 6, 9, 12], [96, 192, 384, 768], 128),
    "large": (1024, 16, 24, [5, 12, 18, 24], [256, 512, 1024, 1024], 256),
}


def photo(size=(90, 131)):
    return resize_image(open_dataset("synthetic").labelled("val")[0].image, size)


def configuration(size, metric):
    transformers = pytest.importorskip("transformers")
    width, heads, layers, taps, neck, fusion = SIZES[size]
    backbone = transformers.Dinov2Config(
        hidden_size=width,
        num_attention_heads=heads,
        num_hidden_layers=layers,
        out_indices=taps,
        image_size=70 if size == "tiny" else 518,
        reshape_hidden_states=False,
    )
    return transformers.DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=width,
        neck_hidden_sizes=neck,
        fusion_hidden_size=fusion,
        **({"depth_estimation_type": "metric", "max_depth": 20} if metric else {}),
    )


def save(folder, size="tiny", metric=False, side=70, offset=4.0):
    """Every tensor matters, and the last map has a deviation of 1 about `offset`, or about 0."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    with torch.device("meta"):
        model = transformers.DepthAnythingForDepthEstimation(configuration(size, metric))
    model = model.to_empty(device="cpu").eval().requires_grad_(False)
    for name, tensor in model.named_parameters():
        if tensor.ndim == 1:
            tensor.uniform_(-0.2, 0.2).add_(not name.endswith("bias"))
        else:
            bound = (
                1 if "embeddings" in name and tensor.ndim == 3 else (3 / tensor[0].numel()) ** 0.5
            )
            tensor.uniform_(-bound, bound)
    processor = transformers.DPTImageProcessor(
        size={"height": side, "width": side},
        keep_aspect_ratio=True,
        ensure_multiple_of=14,
        image_mean=[0.485, 0.456, 0.406],
        image_std=[0.229, 0.224, 0.225],
    )
    last, seen = model.head.conv3, []
    last.register_forward_hook(lambda _, __, y: seen.append(y))
    model(**processor(photo().copy(), return_tensors="pt"))
    last.weight /= seen[0].std()
    last.bias.copy_((last.bias - seen[0].mean()) / seen[0].std() + (0 if metric else offset))
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
