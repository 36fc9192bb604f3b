"""Built-in recipes improve. A run that began on an earlier one still resumes with its command."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jaxdepth.config.defaults import completed
from jaxdepth.config.recipes import flatten

# What recipes have set since the NumPy tracker was the only one, which is how such a run is known.
_SINCE = {"data.tracker": "opencv", "data.video_examples": 2000, "loss.flow": 1.0}
_ROBUST_SINCE = {
    "steps": 200,
    "augment.distort": 0.75,
    "encoder.lora": 16,
    "loss.clean_features": 1.0,
    "loss.illumination": 0.0,
    "loss.reconstruction": 0.0,
    "loss.orthogonality": 0.0,
    "loss.distillation": 0.0,
}


def as_begun(config: ConfigDict, begun: Mapping[str, Any]) -> ConfigDict:
    """With the run's own value, wherever a recipe has a new one."""
    stored = flatten(begun.get("settings", {}))
    if stored.get("data.tracker") != "numpy":
        return config
    config = completed(config)
    now = flatten(config.to_dict())
    since = _SINCE | _ROBUST_SINCE if now["loss.clean_features"] else _SINCE
    config.update_from_flattened_dict({k: stored[k] for k, new in since.items() if now[k] == new})
    return config
