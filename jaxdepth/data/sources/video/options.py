"""What a user says about their video, after its path: `clip.mp4,fov=70,mask=bonnet.png`."""

import dataclasses
import re
from pathlib import Path
from typing import Literal, NamedTuple

from jaxdepth.formats.cameras import Camera, field_of_view
from jaxdepth.formats.clips import Clip
from jaxdepth.formats.units import metres, metres_per_step, positive
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.locations import location


class Preparation(NamedTuple):
    """What a run asks of video."""

    tracker: str = "opencv"
    examples: int = 0  # after so many, the rest of long clips is left unread; 0 for all
    flow: bool = False
    metres: bool = True  # whether it can learn them
    camera: Camera | None = None  # for a clip that is given none


METRES = ("camera_height", "speeds", "poses", "baseline", "depths")


@dataclasses.dataclass(frozen=True)
class Options:
    """Each is text, and empty if not given. docs/video.md describes them."""

    frames: str = ""
    mask: str = ""
    fov: str = ""
    camera: str = ""
    camera_id: str = ""
    rectified: Literal["true", "false"] = "false"
    camera_height: str = ""
    speeds: str = ""
    fps: str = ""
    poses: str = ""
    poses_as: Literal["camera_to_world", "world_to_camera", "positions"] = "camera_to_world"
    start: str = ""
    unit: str = ""
    trust_camera: Literal["true", "false"] = "false"
    right: str = ""
    baseline: str = ""
    depths: str = ""

    def __post_init__(self) -> None:
        for one, other in (("fov", "camera"), ("speeds", "poses")):
            if getattr(self, one) and getattr(self, other):
                raise InputError(f"Give {one} or {other}, not both.")
        if bool(self.right) != bool(self.baseline):
            raise InputError("Stereo needs both right=VIDEO and baseline=METRES.")
        if self.poses_as != "camera_to_world" and not self.poses:
            raise InputError("poses_as says how to read poses=FILE, which is not given.")
        if (self.camera_id or self.rectified == "true") and not self.camera:
            raise InputError("camera_id and rectified say how to read camera=FILE. Give that.")
        if self.start and not (self.poses and re.fullmatch(r"-?\d+(\.\d*)?", self.start)):
            raise InputError(
                "start is the first frame's time on the clock of poses=FILE, in seconds."
            )
        if self.unit and not (self.poses or self.depths):
            raise InputError("For video, unit is that of poses=FILE or depths=FILE. Give one.")
        for name in ("camera_height", "baseline"):
            metres(name, getattr(self, name))
        metres_per_step(self.unit or "m")
        self.number("fps")
        if self.fov:
            field_of_view(self.fov)
        self.span()

    def number(self, name: str) -> float:
        return positive(name, getattr(self, name))

    def span(self) -> tuple[int, int | None]:
        match = re.fullmatch(r"(\d{0,9}):(\d{0,9})", self.frames or ":")
        if not match or (match[2] and int(match[2]) <= int(match[1] or 0)):
            raise InputError(f"frames must be FIRST:END, such as 0:300, not '{self.frames}'.")
        return int(match[1] or 0), int(match[2]) if match[2] else None

    def file(self, name: str, clip: Clip) -> Path | None:
        """`{name}` in the option stands for the clip's name, less a video's suffix."""
        if not (text := getattr(self, name)):
            return None
        stem = clip.path.name if clip.pictures else clip.name.removesuffix(clip.path.suffix)
        if not (path := location(text.replace("{name}", stem))).exists():
            raise InputError(f"{name}={path} does not exist.")
        return path
