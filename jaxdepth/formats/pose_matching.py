"""Giving each frame its pose: by its file's name, by its place, or by its time."""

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

_GAP = 3  # times the usual interval, and at least 0.2 s: across a longer one, a frame is lost


def poses_of_frames(
    log: PoseLog,
    file: Path,
    clip: Clip,
    times: Float[np.ndarray, " frames"],
    whole: int | None,
    start: float | None,
) -> Poses:
    """`times` are those of the frames that were read, of `whole` if that is known.

    `start` is the time of the first frame on the poses' clock, if the user has said so.
    """
    count, rows = len(times), len(log.poses)
    if log.names is not None:
        return _by_name(log.poses, log.names, file, clip, count, whole or count)
    one_each = rows in (count, whole) or (rows > count and log.times is None and whole != count)
    if log.times is not None and (start is not None or clip.times or not one_each):
        return interpolated(
            log.poses, log.times, _clock(log.times, file, clip, times, whole, start)
        )
    if not one_each:
        raise InputError(
            f"{file} has {rows} poses, and {clip.path} {count} frames. Give one for each frame."
        )
    return log.poses[:count].copy()


def interpolated(
    poses: Poses, known: Float[np.ndarray, " n"], wanted: Float[np.ndarray, " frames"]
) -> Poses:
    found = np.isfinite(poses[:, 0, 0])
    known, order = np.unique(known[found], return_index=True)
    poses, result = poses[found][order], np.full((len(wanted), 4, 4), np.nan)
    if len(known) < 2:
        return result
    usual, after = (
        np.median(np.diff(known)),
        np.clip(np.searchsorted(known, wanted), 1, len(known) - 1),
    )
    nearest = np.minimum(np.abs(known[after] - wanted), np.abs(known[after - 1] - wanted))
    bridged = known[after] - known[after - 1] <= max(_GAP * usual, 0.2)
    usable = (bridged & (wanted > known[0]) & (wanted < known[-1])) | (
        nearest < min(usual / 4, 0.01)
    )
    times = np.clip(wanted[usable], known[0], known[-1])
    if usable.any():
        result[usable] = np.eye(4)
        result[usable, :3, :3] = Slerp(known, Rotation.from_matrix(poses[:, :3, :3]))(
            times
        ).as_matrix()
        result[usable, :3, 3] = np.transpose(
            [np.interp(times, known, x) for x in poses[:, :3, 3].T]
        )
    return result


def _clock(
    logged: Float[np.ndarray, " n"],
    file: Path,
    clip: Clip,
    times: Float[np.ndarray, " frames"],
    whole: int | None,
    start: float | None,
) -> Float[np.ndarray, " frames"]:
    """The frames' times on the poses' clock."""
    first, last = np.nanmin(logged), np.nanmax(logged)
    clocks = [times + start] if start is not None else [clip.stamps()[: len(times)], times]
    if start is None and len(times) > 1:  # a log that lasts as long as the clip began with it
        interval = times[-1] / (len(times) - 1)
        if abs(last - first - interval * ((whole or len(times)) - 1)) < 1.5 * interval:
            clocks.append(times + first)
    for clock in clocks:
        if len(clock) and np.mean((clock >= first - 0.01) & (clock <= last + 0.01)) > 0.5:
            return clock
    raise InputError(
        f"{file} has {len(logged)} poses from {first:.3f} to {last:.3f} s, which is not when the "
        f"{len(times)} frames of {clip.path} were taken. Add start=SECONDS, the time of the first "
        "frame on that clock, and for a folder of frames, fps=NUMBER."
    )


def _stem(name: str) -> str:
    """Of `images/frame-000001.color.png`, `frame-000001`."""
    return re.sub(r"(\.[A-Za-z]\w*)+$", "", PurePosixPath(name.replace("\\", "/")).name)


def _by_name(
    poses: Poses, names: Sequence[str], file: Path, clip: Clip, count: int, whole: int
) -> Poses:
    own = [n for n, name in enumerate(names) if PurePosixPath(name).parent.name == clip.path.name]
    places = {_stem(names[n]): n for n in own or range(len(names))}
    if len(places) < len(own or names):
        raise InputError(f"{file} has several images of one name, and none in {clip.path.name}/.")
    if clip.pictures:
        chosen = [places.get(_stem(picture.name)) for picture in clip.pictures[:count]]
    else:
        digits = {stem: re.findall(r"\d+", stem) for stem in places}
        numbered = {int(found[-1]): places[stem] for stem, found in digits.items() if found}
        from_one = 0 not in numbered and whole in numbered  # as FFmpeg numbers them
        chosen = [numbered.get(number + from_one) for number in range(count)]
    if all(place is None for place in chosen):
        raise InputError(f"{file} names no frame of {clip.path}. Its first is {names[0]}.")
    return np.array([np.full((4, 4), np.nan) if n is None else poses[n] for n in chosen])
