"""The right video of a stereo pair, which gives the depth of the tracked corners in metres."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxdepth.formats.clips import Clip
from jaxdepth.formats.discovery import find_clips
from jaxdepth.formats.sizes import Size
from jaxdepth.runtime.errors import InputError
from jaxdepth.sfm.footage import Footage
from jaxdepth.sfm.keyframe_cache import CORNERS, RIGHT
from jaxdepth.sfm.tracking import is_tracked

_CHECKED_KEYFRAMES = 200


def find_right_clip(path: Path, left: Clip, size: Size) -> Clip:
    """Return the one clip at `path`, which must have frames of the left clip's size."""
    clips, _ = find_clips(path)
    if len(clips) > 1 or clips[0].measure()[0] != size:
        raise InputError(f"right={path} must be one clip, of the same size as {left.path}.")
    return clips[0]


def check_rectified(footage: Footage, left: Path, right: Path) -> None:
    """Raise unless the right video shows the corners on the same rows, further to the left."""
    if not footage.middles:
        return
    tracks = footage.tracks(footage.middles[:_CHECKED_KEYFRAMES])
    across, down = (tracks[:, CORNERS] - tracks[:, RIGHT])[is_tracked(tracks[:, RIGHT])].T
    if not len(across) or np.median(np.abs(down)) > 1 or np.median(across) < 1:
        raise InputError(
            f"{right} is not the right half of a rectified stereo pair with {left}: its points "
            "must lie on the same rows, further left. Are the two swapped?"
        )


def stereo_depth(
    tracks: Float[np.ndarray, "4 n 2"], focal_length: float, baseline: float, min_disparity: float
) -> Float[np.ndarray, " n"]:
    """Return each corner's depth in the baseline's unit, or 0 if it is lost or too far away."""
    disparity = np.nan_to_num(tracks[CORNERS, :, 0] - tracks[RIGHT, :, 0])
    depth = focal_length * baseline / np.maximum(disparity, 1e-3)
    return depth * (disparity > min_disparity)
