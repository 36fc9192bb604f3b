"""Built-in recipes improve. A run that began on an earlier one still resumes with its command."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jaxdepth.config.defaults import completed
from jaxdepth.config.recipes import flatten

# What recipes have set since the NumPy tracker was the only one, which is how such a run is known.
_SINCE = {"data.tracker": "opencv", "data.video_examples": 2000, "loss.flow": 1.0}


def as_begun(config: ConfigDict, begun: Mapping[str, Any]) -> ConfigDict:
    """With the run's own value, wherever a recipe has a new one."""
    stored = flatten(begun.get("settings", {}))
    if stored.get("data.tracker") != "numpy":
        return config
    config = completed(config)
    now = flatten(config.to_dict())
    config.update_from_flattened_dict({k: stored[k] for k, new in _SINCE.items() if now[k] == new})
    return config
