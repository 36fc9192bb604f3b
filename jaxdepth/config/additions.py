"""Keys that came after the first release, with values that leave a sound run as it was.

Stored runs and users' recipe files may lack them. Every new key must be listed here.
"""

import copy
from typing import Any

from ml_collections import ConfigDict

# dotted key -> (value, the objective that has it, or None for all)
_ADDED: dict[str, tuple[Any, str | None]] = {
    "start_from": ("", None),
    "shard": (False, None),
    "data.max_unreadable": (50, None),
    "data.timeout": (600.0, None),
    "data.may_change": (False, None),
    "augment.degrade": (0.0, "view_synthesis"),
}


def fill_in(settings: Any) -> None:
    """Gives a nested dictionary, or an unlocked ConfigDict, the added keys that it lacks."""
    for key, (value, objective) in _ADDED.items():
        group, _, leaf = key.rpartition(".")
        holder = settings.get(group) if group else settings
        applies = objective in (None, settings.get("objective"))
        if applies and isinstance(holder, dict | ConfigDict) and leaf not in holder:
            holder[leaf] = value


def completed(config: ConfigDict) -> ConfigDict:
    """A locked copy that has every added key."""
    config = copy.deepcopy(config).unlock()
    fill_in(config)
    return config.lock()
