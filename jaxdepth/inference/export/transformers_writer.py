"""A model as a folder that `transformers.pipeline("depth-estimation")` loads."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jaxdepth.inference.model import Model
from jaxdepth.models import published
from jaxdepth.models.arrays import arrays_of
from jaxdepth.models.encoders import dinov2_files
from jaxdepth.runtime.errors import InputError
from jaxdepth.storage import transformers_folder as layout
from jaxdepth.training.config.schema import network_settings

FILES = (*layout.FILES, "README.md")
_MEANINGS = {
    "metric": "depth in metres, for cameras and scenes like those that it trained on",
    "scale": "{}, **not in metres**: each image has its own unknown scale",
    "affine": "{}, **not in metres**: each image has its own unknown scale and shift",
}
_CARD = """---
library_name: transformers
pipeline_tag: depth-estimation
tags: [depth-anything, jaxdepth]
---

# A depth model from jaxdepth

It has the architecture of Depth Anything V2 (Yang et al., NeurIPS 2024).
`predicted_depth` is {meaning}.

```python
from transformers import pipeline

depth = pipeline("depth-estimation", model="THIS_FOLDER")("photo.jpg")["predicted_depth"]
```

Images are resized {resized} {width} x {height} pixels.

## Licence

{licence} The terms of its training data apply too.
"""


def write_folder(model: Model, folder: Path) -> None:
    """`model` must have no adapters."""
    settings, network = network_settings(model.record["settings"]), model.network()
    if not settings.is_depth_anything or network.encoder.architecture.registers:
        raise InputError(
            "`transformers` has only the dpt decoder on a DINOv2 without registers, and this model "
            f"is {settings.decoder_name} on {settings.encoder.name}. Use --format onnx."
        )
    if not settings.decoder.farthest.is_integer():
        raise InputError("`transformers` needs a decoder.max_depth in whole metres.")
    licence = model.record.get("licence") or "Its encoder is DINOv2's, which is under Apache-2.0."
    processor = layout.PROCESSOR | {
        "image_processor_type": "DPTImageProcessor",
        "size": {"height": model.size[0], "width": model.size[1]},
        "keep_aspect_ratio": model.keep_shape,
        "ensure_multiple_of": dinov2_files.PATCH,
        "resample": 3,  # Pillow's number for bicubic
        "rescale_factor": 1 / 255,
    }
    note: dict[str, Any] = {
        key: model.record[key] for key in ("cameras", "seen_corruptions") if key in model.record
    }
    note |= {"format_version": layout.NOTE_VERSION, "kind": model.kind, "licence": licence}
    config = _config(network) | {layout.NOTE: note}
    for name, content in (("config.json", config), ("preprocessor_config.json", processor)):
        (folder / name).write_text(json.dumps(content, indent=2) + "\n")
    tensors = {key: np.ascontiguousarray(value) for key, value in _tensors(network).items()}
    (folder / "model.safetensors").write_bytes(safetensors.numpy.save(tensors, {"format": "pt"}))
    card = _CARD.format(
        meaning=_MEANINGS[model.kind].format(
            "inverse depth" if network.decoder.relative else "depth"
        ),
        resized="with their shape kept, to about" if model.keep_shape else "to",
        height=model.size[0],
        width=model.size[1],
        licence=licence,
    )
    (folder / "README.md").write_text(card, encoding="utf-8")


def is_ours(file: Path) -> bool:
    if file.name == "README.md":  # once edited, a card is the user's
        return file.read_text("utf-8").endswith(_CARD.rpartition("}")[2]) and _is_our_folder(file)
    return _is_our_folder(file)


def _is_our_folder(file: Path) -> bool:
    return layout.NOTE in json.loads(file.with_name("config.json").read_bytes())


def _config(network: Any) -> dict[str, Any]:
    decoder, architecture = network.decoder, network.encoder.architecture
    config = layout.MODEL | {
        "architectures": ["DepthAnythingForDepthEstimation"],
        "model_type": "depth_anything",
        "backbone_config": architecture.to_config(),
        "reassemble_hidden_size": architecture.width,
        "neck_hidden_sizes": [conv.kernel.shape[2] for conv in decoder.convs],
        "fusion_hidden_size": decoder.conv1.kernel.shape[2],
        "head_hidden_size": decoder.conv3.kernel.shape[2],
    }
    if decoder.relative:
        return config
    return config | {"depth_estimation_type": "metric", "max_depth": int(decoder.max_depth)}


def _tensors(network: Any) -> dict[str, np.ndarray]:
    decoder = {name: np.asarray(array) for name, array in arrays_of(network.decoder).items()}
    if not network.decoder.relative:
        gain = np.exp(decoder.pop("log_gain"))
        decoder["conv3.kernel"] = gain * decoder["conv3.kernel"]
        decoder["conv3.bias"] = gain * decoder["conv3.bias"] + decoder.pop("level")
    tensors = published.publish(decoder, layout.RENAMES)
    tensors |= dinov2_files.publish(arrays_of(network.encoder), "backbone.")
    # `transformers` stores these, and never uses them.
    tensors["backbone.embeddings.mask_token"] = np.zeros((1, network.encoder.channels[0]), "f4")
    twin = layout.UNUSED.replace("layer1", "layer2")
    for key in [key for key in tensors if key.startswith(twin)]:
        tensors[key.replace(twin, layout.UNUSED)] = np.zeros_like(tensors[key])
    return tensors
