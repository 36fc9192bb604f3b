"""How far the camera went between frames, from poses or speeds that the pictures bear out."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxdepth.formats.cameras import Camera
from jaxdepth.formats.poses import Poses, judge_poses
from jaxdepth.formats.speeds import SpeedLog
from jaxdepth.runtime.errors import InputError
from jaxdepth.sfm.footage import Footage

_PAIRS = 60  # of keyframes, on which poses are judged
_NOISE = 1.0  # pixels of a `View`
_SPEEDS = (0.005, 45.0)  # metres a second, from an endoscope's to a motorway's
_USUAL_RATE = 10  # frames a second, where a folder states none


class Travel(NamedTuple):
    positions: Float[np.ndarray, "frames d"]  # in metres; NaN for a lost pose
    unknown: Bool[np.ndarray, " frames"]

    def around(self, numbers: list[int]) -> Float[np.ndarray, "2"]:
        """From the middle one of three frames to the others. Zeros tell nothing to the loss."""
        if self.unknown[numbers].any():
            return np.zeros(2, np.float32)
        return np.linalg.norm(np.diff(self.positions[numbers], axis=0), axis=1).astype(np.float32)

    def summary(self, times: Float[np.ndarray, " frames"], first: int) -> dict[str, float]:
        """`path_length` in metres, and where the frames have times, `median_speed` in m/s."""
        known = first + np.flatnonzero(np.isfinite(self.positions[first : len(times), 0]))
        steps = np.linalg.norm(np.diff(self.positions[known], axis=0), axis=1)
        timed = (seconds := np.diff(times[known])) > 0
        found = {"path_length": float(steps.sum())}
        if timed.any():
            found["median_speed"] = float(np.median(steps[timed] / seconds[timed]))
        return found

    def moving_speed(self, times: Float[np.ndarray, " frames"], trios: list[list[int]]) -> float:
        """The median over the examples, so that a long stop does not count."""
        if np.isnan(times).any():
            times = np.arange(len(times)) / _USUAL_RATE
        speeds = [self.around(trio).sum() / max(np.ptp(times[trio]), 1e-6) for trio in trios]
        return float(np.median([speed for speed in speeds if speed] or [1]))


def is_plausible(speed: float) -> bool:
    return _SPEEDS[0] < speed < _SPEEDS[1]


def from_speeds(log: SpeedLog, times: Float[np.ndarray, " frames"]) -> Travel:
    return Travel(log.odometer(times)[:, None], log.in_gap(times))


def from_poses(poses: Poses) -> Travel:
    return Travel(poses[:, :3, 3], np.isnan(poses[:, 0, 0]))


def check_poses(
    poses: Poses, file: Path, reading: str, footage: Footage, camera: Camera
) -> tuple[Poses | None, list[str]]:
    """Raises unless the tracked corners move as the poses say. `reading` is `poses_as`.

    Returns the poses in our camera's axes, if their rotations can be used, and any problem.
    """
    pairs = [(middle, footage.numbers[middle : middle + 2]) for middle in footage.middles]
    pairs = [(middle, numbers) for middle, numbers in pairs if np.isfinite(poses[numbers]).all()]
    if not (pairs := pairs[:: len(pairs) // _PAIRS + 1]):
        return poses, []
    matrix, ends = camera.at(footage.size), poses[np.array([numbers for _, numbers in pairs])]
    tracks = footage.tracks([middle for middle, _ in pairs])[:, 1:3]
    rays = (tracks - matrix[:2, 2]) / matrix.diagonal()[:2]
    zooms = np.geomspace(0.25, 4, 17) if camera.source == "assumed" else np.array([1, 0.9, 1.1])
    noise = _NOISE / matrix[0, 0]
    verdict, axes = judge_poses(ends[:, 0], ends[:, 1], np.multiply.outer(zooms, rays), noise)
    if verdict == "right":
        turned = poses.copy()
        turned[:, :3, :3] = poses[:, :3, :3] @ axes.T
        return turned, []
    if verdict == "inverted":
        other = "camera_to_world" if reading == "world_to_camera" else "world_to_camera"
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
    if np.allclose(ends[..., :3, :3], ends[0, 0, :3, :3]):  # they claim no rotation to check
        return None, [message]
    raise InputError(message)
