"""Give each frame its pose: by its file's name, by its position, or by its time."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation, Slerp

from jaxdepth.formats.clips import Clip
from jaxdepth.formats.pose_files import PoseLog
from jaxdepth.formats.poses import Poses
from jaxdepth.runtime.errors import InputError

# Poses are not interpolated across a pause that is longer than both of these.
_GAP_INTERVALS = 3
_GAP_SECONDS = 0.2
_SAME_MOMENT = 0.01  # seconds


def poses_of_frames(
    log: PoseLog,
    file: Path,
    clip: Clip,
    times: Float[np.ndarray, " frames"],
    clip_length: int | None,
    start: float | None,
) -> Poses:
    """Return a pose for each frame that was read, with NaN for a frame that has none.

    Args:
        log: the poses.
        file: where they were read from, for messages.
        clip: the clip that they belong to.
        times: the seconds since its first frame, of the frames that were read.
        clip_length: the number of frames in the whole clip, if that is known.
        start: the time of the first frame on the poses' clock, if the user has given it.
    """
    count = len(times)
    if log.names is not None:
        return _match_by_name(log.poses, log.names, file, clip, count, clip_length or count)
    rows = len(log.poses)
    may_cover_unread_frames = rows > count and log.times is None and clip_length != count
    one_for_each_frame = rows in (count, clip_length) or may_cover_unread_frames
    if log.times is not None and (start is not None or clip.times or not one_for_each_frame):
        frame_times = _on_pose_clock(log.times, file, clip, times, clip_length, start)
        return interpolated(log.poses, log.times, frame_times)
    if not one_for_each_frame:
        raise InputError(
            f"{file} has {rows} poses, and {clip.path} {count} frames. Give one for each frame."
        )
    return log.poses[:count].copy()


def interpolated(
    poses: Poses, known: Float[np.ndarray, " n"], wanted: Float[np.ndarray, " frames"]
) -> Poses:
    """Interpolate poses from their `known` times to the `wanted` ones.

    The result is NaN outside the known times, and in a gap between them.
    """
    is_tracked = np.isfinite(poses[:, 0, 0])
    known, order = np.unique(known[is_tracked], return_index=True)
    poses = poses[is_tracked][order]
    result = np.full((len(wanted), 4, 4), np.nan)
    if len(known) < 2:
        return result

    usual_interval = np.median(np.diff(known))
    following = np.clip(np.searchsorted(known, wanted), 1, len(known) - 1)
    before = known[following - 1]
    after = known[following]
    is_inside = (wanted > known[0]) & (wanted < known[-1])
    in_gap = after - before > max(_GAP_INTERVALS * usual_interval, _GAP_SECONDS)
    to_nearest = np.minimum(np.abs(after - wanted), np.abs(before - wanted))
    at_known_time = to_nearest < min(usual_interval / 4, _SAME_MOMENT)
    usable = (is_inside & ~in_gap) | at_known_time
    if not usable.any():
        return result

    times = np.clip(wanted[usable], known[0], known[-1])
    rotation_at = Slerp(known, Rotation.from_matrix(poses[:, :3, :3]))
    result[usable] = np.eye(4)
    result[usable, :3, :3] = rotation_at(times).as_matrix()
    for axis in range(3):
        result[usable, axis, 3] = np.interp(times, known, poses[:, axis, 3])
    return result


def _on_pose_clock(
    pose_times: Float[np.ndarray, " n"],
    file: Path,
    clip: Clip,
    times: Float[np.ndarray, " frames"],
    clip_length: int | None,
    start: float | None,
) -> Float[np.ndarray, " frames"]:
    """Return the frames' times on the poses' clock: the first guess that covers most of them."""
    first = np.nanmin(pose_times)
    last = np.nanmax(pose_times)
    guesses = [clip.stamps()[: len(times)], times] if start is None else [times + start]
    if start is None and len(times) > 1:
        interval = times[-1] / (len(times) - 1)
        duration = interval * ((clip_length or len(times)) - 1)
        if abs(last - first - duration) < 1.5 * interval:
            guesses.append(times + first)  # a log that lasts as long as the clip began with it
    for guess in guesses:
        is_covered = (guess >= first - _SAME_MOMENT) & (guess <= last + _SAME_MOMENT)
        if len(guess) and np.mean(is_covered) > 0.5:
            return guess
    raise InputError(
        f"{file} has {len(pose_times)} poses from {first:.3f} to {last:.3f} s, which is not when "
        f"the {len(times)} frames of {clip.path} were taken. Add start=SECONDS, the time of the "
        "first frame on that clock, and for a folder of frames, fps=NUMBER."
    )


def _match_by_name(
    poses: Poses, names: Sequence[str], file: Path, clip: Clip, count: int, clip_length: int
) -> Poses:
    """Return the poses of the first `count` frames. A video's go by the numbers in the names."""
    folders = [PurePosixPath(name).parent.name for name in names]
    rows = [row for row, folder in enumerate(folders) if folder == clip.path.name]
    rows = rows or list(range(len(names)))
    row_by_stem = {_bare_stem(names[row]): row for row in rows}
    if len(row_by_stem) < len(rows):
        raise InputError(f"{file} has several images of one name, and none in {clip.path.name}/.")

    if clip.pictures:
        chosen = [row_by_stem.get(_bare_stem(picture.name)) for picture in clip.pictures[:count]]
    else:
        row_by_number = {}
        for stem, row in row_by_stem.items():
            numbers = re.findall(r"\d+", stem)
            if numbers:
                row_by_number[int(numbers[-1])] = row
        # FFmpeg numbers the frames that it extracts from 1.
        first = 1 if 0 not in row_by_number and clip_length in row_by_number else 0
        chosen = [row_by_number.get(first + number) for number in range(count)]
    if all(row is None for row in chosen):
        raise InputError(f"{file} names no frame of {clip.path}. Its first is {names[0]}.")
    lost = np.full((4, 4), np.nan)
    return np.array([lost if row is None else poses[row] for row in chosen])


def _bare_stem(name: str) -> str:
    """Return `frame-000001` for `images/frame-000001.color.png`."""
    file_name = PurePosixPath(name.replace("\\", "/")).name
    return re.sub(r"(\.[A-Za-z]\w*)+$", "", file_name)
