"""The trackers, by their value of `data.tracker`. Each has `View`, `corners` and `follow`."""

from typing import Any

from jaxdepth.sfm import opencv_tracking, tracking

TRACKERS: dict[str, Any] = {"opencv": opencv_tracking, "numpy": tracking}
