"""Built-in recipes improve. A run that began on an earlier one still resumes with its command."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jaxdepth.training.config.defaults import completed
from jaxdepth.training.config.recipes import flatten

# What recipes have set since the NumPy tracker was the only one, which is how such a run is known.
_SINCE = {"data.tracker": "opencv", "data.video_examples": 2000, "loss.flow": 1.0}
# The values of `robust` before it took adapters, and since.
_ROBUST = {
    "steps": (400, 200),
    "height": (96, 128),
    "width": (320, 416),
    "augment.adapters_only": (False, True),
    "augment.degrade": (0.75, 0.5),
    "augment.distort": (0.0, 0.5),
    "encoder.lora": (0, 16),
    "loss.clean_features": (0.0, 1.0),
    "loss.clean_depth": (0.0, 4.0),
    "loss.illumination": (0.1, 0.0),
    "loss.reconstruction": (0.1, 0.0),
    "loss.orthogonality": (0.001, 0.0),
    "loss.distillation": (0.001, 0.0),
}


def as_begun(config: ConfigDict, begun: Mapping[str, Any]) -> ConfigDict:
    """With the run's own value, wherever a recipe has a new one."""
    if "settings" not in begun:
        return config
    config, stored = completed(config), flatten(completed(begun["settings"]).to_dict())
    now, kept = flatten(config.to_dict()), []
    if stored["data.tracker"] == "numpy":
        kept += [key for key, new in _SINCE.items() if now[key] == new]
    if now["augment.adapters_only"] and not stored["augment.adapters_only"]:
        kept += [key for key, change in _ROBUST.items() if (stored[key], now[key]) == change]
    config.update_from_flattened_dict({key: stored[key] for key in kept})
    return config
