"""Pretrained tensors, from a file, a folder or the Hugging Face hub."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from jaxdepth.models.published import read_pth
from jaxdepth.system.cache import writable
from jaxdepth.system.errors import InputError, explain


def read_weights(source: str) -> dict[str, np.ndarray]:
    path = Path(source).expanduser()
    if path.suffix.lower() in (".pth", ".pt"):
        return {key: np.asarray(value) for key, value in read_pth(path).items()}
    if not path.exists():
        path = _download(source)
    file = path / "model.safetensors" if path.is_dir() else path
    try:
        tensors = safetensors.numpy.load_file(file)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"Cannot read safetensors weights from {file}: {explain(error)}"
        ) from error
    return {name: tensor.astype(np.float32, copy=False) for name, tensor in tensors.items()}


def _download(name: str) -> Path:
    import huggingface_hub  # slow to import, and not needed to predict

    try:
        # A cached copy wins, so that a resumed run meets the teacher that it started with.
        cached = huggingface_hub.try_to_load_from_cache(name, "model.safetensors")
        if isinstance(cached, str):
            return Path(cached)
        cache = writable(Path(huggingface_hub.constants.HF_HUB_CACHE))
        return Path(huggingface_hub.hf_hub_download(name, "model.safetensors", cache_dir=cache))
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot get the weights '{name}': there is no such path, and the Hugging Face hub "
            f"did not serve them ({str(error).splitlines()[0]}). Set the `weights` key to a folder "
            "that holds model.safetensors, or to `random` to train from scratch."
        ) from error
