"""What a user says about a video or a recording, as in `clip.mp4,fov=70,mask=bonnet.png`."""

import dataclasses
import re
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from jaxdepth.data.options import Length, Number, Parser, Unit
from jaxdepth.formats.cameras import field_of_view
from jaxdepth.formats.clips import Clip
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.locations import location
from jaxdepth.runtime.settings import setting


class Span(NamedTuple):
    """A range of a clip's frames."""

    first: int = 0
    end: int | None = None  # the frame after the last, or None for all

    def __str__(self) -> str:
        return f"{self.first}:{self.end or ''}"


def _parse_span(name: str, text: str) -> Span:
    if match := re.fullmatch(r"(\d{0,9}):(\d{0,9})", text):
        span = Span(int(match[1] or 0), int(match[2]) if match[2] else None)
        if span.end is None or span.end > span.first:
            return span
    raise InputError(f"{name} must be FIRST:END, such as 0:300, not '{text}'.")


def _parse_time(name: str, text: str) -> float:
    if not re.fullmatch(r"-?\d+(\.\d*)?", text):
        raise InputError(f"{name} must be a time in seconds, not '{text}'.")
    return float(text)


_Frames = Annotated[Span, Parser(_parse_span)]
_FieldOfView = Annotated[float | None, Parser(lambda _, text: field_of_view(text))]
_Time = Annotated[float | None, Parser(_parse_time)]


@dataclasses.dataclass(frozen=True)
class ClipOptions:
    """The options that every kind of video and recording takes."""

    frames: _Frames = setting(Span(), "The frames to use, as FIRST:END. Either may be left out.")
    mask: str = setting("", "An image that is black where the frames are to be ignored.")
    fov: _FieldOfView = setting(None, "The field of view across the longer side, in degrees.")
    camera: str = setting("", "A calibration file, or a folder that holds one.")
    camera_id: str = setting("", "Which of the calibration file's cameras to use.")
    rectified: bool = setting(False, "Whether the frames are undistorted already.")
    trust_camera: bool = setting(False, "Skip the checks of the camera against the frames.")
    fps: Number = setting(None, "Frames a second, for frames that have no times of their own.")
    poses: str = setting("", "A file or a folder of the camera's poses.")
    poses_as: Literal["camera_to_world", "world_to_camera", "positions"] = setting(
        "camera_to_world", "How to read the poses. `positions` ignores their rotations."
    )
    start: _Time = setting(None, "The first frame's time on the poses' clock, in seconds.")


@dataclasses.dataclass(frozen=True)
class VideoOptions(ClipOptions):
    """The options of a video, or of a folder of frames."""

    camera_height: Length = setting(None, "The height of the lens above the ground.")
    speeds: str = setting("", "A CSV file with the columns time and speed.")
    right: str = setting("", "The right video of a rectified stereo pair.")
    baseline: Length = setting(None, "The distance between the two cameras of a stereo pair.")
    depths: str = setting("", "A CSV file with the columns frame, x, y and depth.")
    unit: Unit = setting(
        None, "The unit of `poses` and `depths`: m, cm, mm, or a number of metres."
    )

    def __post_init__(self) -> None:
        if self.fov and self.camera:
            raise InputError("Give fov or camera, not both.")
        if self.speeds and self.poses:
            raise InputError("Give speeds or poses, not both.")
        if bool(self.right) != bool(self.baseline):
            raise InputError("Stereo needs both right=VIDEO and baseline=METRES.")
        if self.poses_as != "camera_to_world" and not self.poses:
            raise InputError("poses_as says how to read poses=FILE, which is not given.")
        if (self.camera_id or self.rectified) and not self.camera:
            raise InputError("camera_id and rectified say how to read camera=FILE. Give that.")
        if self.start is not None and not self.poses:
            raise InputError(
                "start is the first frame's time on the clock of poses=FILE, which is not given."
            )
        if self.unit and not (self.poses or self.depths):
            raise InputError("For video, unit is that of poses=FILE or depths=FILE. Give one.")

    def metres_from(self) -> list[str]:
        """Return the names of the given options that can tell the scale."""
        names = ("camera_height", "speeds", "poses", "baseline", "depths")
        return [name for name in names if getattr(self, name)]

    def file(self, option: str, clip: Clip) -> Path | None:
        """Return the path that an option gives for a clip, or None if it is not given.

        `{name}` in the path stands for the clip's name, without a video's suffix.
        """
        text = getattr(self, option)
        if not text:
            return None
        name = clip.path.name if clip.pictures else clip.name.removesuffix(clip.path.suffix)
        path = location(text.replace("{name}", name))
        if not path.exists():
            raise InputError(f"{option}={path} does not exist.")
        return path


@dataclasses.dataclass(frozen=True)
class RecordingOptions(ClipOptions):
    """The options of an RGB-D recording. A camera or poses that are given replace its own."""

    pose_unit: Unit = setting(None, "The unit of the poses: m, cm, mm, or a number of metres.")

    def names_one_recording(self) -> bool:
        """Return whether any option is given that makes sense only for consecutive frames."""
        fields = dataclasses.fields(RecordingOptions)
        return any(getattr(self, field.name) != field.default for field in fields)

    def for_video(self) -> VideoOptions:
        """Return the same options in the form that a video takes."""
        shared = {
            field.name: getattr(self, field.name) for field in dataclasses.fields(ClipOptions)
        }
        return VideoOptions(**shared, unit=self.pose_unit)
