"""What differs between the data that a run began on and the data that it is given now."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdepth.data.specs import built_in_options
from jaxdepth.formats.units import metres, metres_per_step, positive
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.locations import location

# The options that change an example: the default of each, and what makes its spellings alike.
_VALUES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "unit": ("m", metres_per_step),
    "max_depth": ("80", lambda text: positive("max_depth", text)),
    "camera_height": ("", lambda text: metres("camera_height", text)),
    "baseline": ("", lambda text: metres("baseline", text)),
    "fps": ("", lambda text: positive("fps", text)),
    "fov": ("", lambda text: positive("fov", text)),
    "depth": ("raw", str),
    "echo": ("last", str),
    "poses_as": ("", lambda text: text == "world_to_camera"),
}
_FILES = ("mask", "speeds", "poses", "depths", "right")


def source_changes(old: dict[str, Any], new: dict[str, Any], may_change: bool) -> list[str]:
    """Each is the `data` of a run's record: its first source, and any that it is mixed with."""
    olds, news = ([each, *each.get("mixed_with", ())] for each in (old, new))
    if len(olds) != len(news):
        was, now = (" and ".join(each["train"] for each in sources) for sources in (olds, news))
        return [f"the training data was {was} and is now {now}"]
    changes = []
    for number, (before, after) in enumerate(zip(olds, news, strict=True), 1):
        found = []
        if before.get("share") != after.get("share"):
            found.append(
                f"its weight gave {before['share']} of each batch, and now {after['share']}"
            )
        if "digest" in before and before["digest"] != after["digest"]:
            was, now = ("{examples} examples of {train}".format(**r) for r in (before, after))
            found.append(f"the training data was {was} and is now another list, {now}")
        elif not may_change:
            found += data_changes(before, after)
        changes += [f"in source {number}, {each}" if len(olds) > 1 else each for each in found]
    return changes


def data_changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Each describes one source. The examples' names are known to be the same."""
    was, now = (built_in_options(each.get("packed_from", each["train"])) for each in (old, new))
    changes = [
        f"{name} was {was.get(name, 'not given')} and is now {now.get(name, 'not given')}"
        for name, (default, read) in _VALUES.items()
        if not _same(read(was.get(name, default)), read(now.get(name, default)))
    ]
    if changes:
        return changes
    if "contents" in old:
        names = sorted(old["contents"].keys() | new.get("contents", {}).keys())
        changed = [n for n in names if old["contents"].get(n) != new.get("contents", {}).get(n)]
    else:  # the first release kept only the paths, and a reader of the user's has no files
        changed = [name for name in _FILES if _other_file(was.get(name), now.get(name))]
        for name, means in old.get("means", {}).items():
            if not np.allclose(means, new.get("means", {}).get(name, means), rtol=2e-3):
                changed.append(name)
    if not changed:
        return []
    return [
        f"the data's {' and '.join(changed)} changed (if you only mended damaged files, add "
        "data.may_change=true)"
    ]


def _same(one: Any, other: Any) -> bool:
    return bool(np.isclose(one, other, 1e-9, 0)) if isinstance(one, float) else one == other


def _other_file(was: str | None, now: str | None) -> bool:
    """It can tell only while the old file is still there."""
    if not (was and now):
        return was != now
    try:
        return was != now and location(was).read_bytes() != location(now).read_bytes()
    except (InputError, OSError):
        return False
