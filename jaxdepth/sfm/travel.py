"""How far the camera went between frames, from poses or speeds, and a check of given poses."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxdepth.formats.cameras import Camera
from jaxdepth.formats.poses import Poses, judge_poses
from jaxdepth.formats.speeds import SpeedLog
from jaxdepth.runtime.errors import InputError
from jaxdepth.sfm.footage import Footage
from jaxdepth.sfm.keyframe_cache import AFTER, CORNERS

_CHECKED_PAIRS = 60  # of keyframes, on which poses are judged
_CORNER_NOISE = 1.0  # in the pixels of a `View`
_USUAL_FRAME_RATE = 10  # for a folder of frames that states none


class Travel(NamedTuple):
    """Where the camera is at each frame, in metres. A speed log gives positions on a line."""

    positions: Float[np.ndarray, "frames d"]  # NaN for a lost pose
    unknown: Bool[np.ndarray, " frames"]

    @classmethod
    def from_speeds(cls, log: SpeedLog, times: Float[np.ndarray, " frames"]) -> "Travel":
        """Return the distance covered at each of the frames' times."""
        return cls(log.odometer(times)[:, None], log.in_gap(times))

    @classmethod
    def from_poses(cls, poses: Poses) -> "Travel":
        """Return the positions of poses in metres."""
        return cls(poses[:, :3, 3], np.isnan(poses[:, 0, 0]))

    def distances(self, triplet: list[int]) -> Float[np.ndarray, "2"]:
        """Return the distances from the middle one of three frames to the others.

        Both are 0 if any position is unknown, and the loss then ignores them.
        """
        if self.unknown[triplet].any():
            return np.zeros(2, np.float32)
        return step_lengths(self.positions[triplet]).astype(np.float32)

    def summary(self, times: Float[np.ndarray, " frames"], first: int) -> dict[str, float]:
        """Return `path_length` from frame `first` on, and `median_speed` if there are times."""
        known = first + np.flatnonzero(np.isfinite(self.positions[first : len(times), 0]))
        lengths = step_lengths(self.positions[known])
        seconds = np.diff(times[known])
        timed = seconds > 0
        summary = {"path_length": float(lengths.sum())}
        if timed.any():
            summary["median_speed"] = float(np.median(lengths[timed] / seconds[timed]))
        return summary

    def moving_speed(self, times: Float[np.ndarray, " frames"], triplets: list[list[int]]) -> float:
        """Return the median speed over the examples, so that a long stop does not count."""
        if np.isnan(times).any():
            times = np.arange(len(times)) / _USUAL_FRAME_RATE
        speeds = [
            self.distances(triplet).sum() / max(np.ptp(times[triplet]), 1e-6)
            for triplet in triplets
        ]
        return float(np.median([speed for speed in speeds if speed] or [1]))


def step_lengths(positions: Float[np.ndarray, "n d"]) -> Float[np.ndarray, " n-1"]:
    """Return the distance from each position to the next."""
    return np.linalg.norm(np.diff(positions, axis=0), axis=1)


def check_poses(
    poses: Poses, file: Path, poses_as: str, footage: Footage, camera: Camera
) -> tuple[Poses | None, list[str]]:
    """Raise unless the tracked corners move as the poses say.

    Args:
        poses: camera to world, for every frame.
        file: names them in messages.
        poses_as: how the file was read, so that a message can suggest the other way.
        footage: the clip's tracks.
        camera: of the frames that were tracked.

    Returns:
        The poses in our camera's axes, or None if only their positions can be used, and any
        problems to report.
    """
    places = [
        place
        for place in footage.middles
        if np.isfinite(poses[footage.numbers[place : place + 2]]).all()
    ]
    places = places[:: len(places) // _CHECKED_PAIRS + 1]
    if not places:
        return poses, []
    pose_pairs = poses[np.array([footage.numbers[place : place + 2] for place in places])]
    matrix = camera.at(footage.size)
    tracks = footage.tracks(places)[:, CORNERS : AFTER + 1]
    rays = (tracks - matrix[:2, 2]) / matrix.diagonal()[:2]
    # The focal length may be off: a little if it is known, and by any factor if it is assumed.
    zooms = np.geomspace(0.25, 4, 17) if camera.source == "assumed" else np.array([1, 0.9, 1.1])
    zoomed_rays = np.multiply.outer(zooms, rays)
    noise = _CORNER_NOISE / matrix[0, 0]
    verdict, axes = judge_poses(pose_pairs[:, 0], pose_pairs[:, 1], zoomed_rays, noise)

    if verdict == "right":
        turned = poses.copy()
        turned[:, :3, :3] = poses[:, :3, :3] @ axes.T
        return turned, []
    if verdict == "inverted":
        other = "camera_to_world" if poses_as == "world_to_camera" else "world_to_camera"
        raise InputError(
            f"The poses in {file} disagree with the motion in the frames, and their inverses "
            f"agree: these look like {other.replace('_', '-')}. Add poses_as={other} to read "
            "them so."
        )
    message = (
        f"The poses in {file} disagree with the motion in the frames. Are they of this clip and "
        "this camera, one for each frame and in order? If you trust their positions, as of a GPS "
        "or a body frame, add poses_as=positions."
    )
    rotations = pose_pairs[..., :3, :3]
    if np.allclose(rotations, rotations[0, 0]):  # they claim no rotation that could be wrong
        return None, [message]
    raise InputError(message)
