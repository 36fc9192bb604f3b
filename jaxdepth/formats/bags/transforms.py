"""Follow ROS's tree of coordinate frames through time."""

import collections
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from jaxdepth.formats.pose_matching import interpolated
from jaxdepth.formats.poses import Poses


def seconds(header: Any) -> float:
    """Return the time in a message's header."""
    return header.stamp.sec + header.stamp.nanosec / 1e9


class Tree:
    """Each frame's parent, and its poses in that parent. Names lose ROS 1's leading slash."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}
        # Rows of time x y z qx qy qz qw.
        self._samples: dict[str, list[list[float]]] = collections.defaultdict(list)
        self._static: set[str] = set()

    def add(self, header: Any, child: str, pose: Any, static: bool = False) -> None:
        """Record a `Pose` or a `Transform` of `child`, in the frame and at the time of `header`."""
        if hasattr(pose, "position"):
            p, q = pose.position, pose.orientation
        else:
            p, q = pose.translation, pose.rotation
        child = child.lstrip("/")
        self._parents[child] = header.frame_id.lstrip("/")
        self._samples[child].append([seconds(header), p.x, p.y, p.z, q.x, q.y, q.z, q.w])
        if static:
            self._static.add(child)

    def chain(self, frame: str) -> list[str]:
        """Return the names from a frame up to its root."""
        names = [frame.lstrip("/")]
        while names[-1] in self._parents and self._parents[names[-1]] not in names:
            names.append(self._parents[names[-1]])
        return names

    def moves(self, frame: str) -> bool:
        """Return whether any link between a frame and its root is not static."""
        return not self._static.issuperset(self.chain(frame)[:-1])

    def poses(self, frame: str, times: Float[np.ndarray, " n"], upto: str | None = None) -> Poses:
        """Return a frame's poses at these times, in its root or in its ancestor `upto`."""
        chain = self.chain(frame)
        end = chain.index(upto) if upto else -1
        result = np.tile(np.eye(4), (len(times), 1, 1))
        for name in chain[:end]:
            result = self._parent_from_child(name, times) @ result
        return result

    def _parent_from_child(self, child: str, times: Float[np.ndarray, " n"]) -> Poses:
        samples = np.array(self._samples[child])
        is_tracked = np.linalg.norm(samples[:, 4:], axis=1) > 0.5  # a lost tracker sends zeros
        poses = np.tile(np.eye(4), (len(samples), 1, 1))
        poses[:, :3, 3] = samples[:, 1:4]
        poses[~is_tracked] = np.nan
        if is_tracked.any():
            poses[is_tracked, :3, :3] = Rotation.from_quat(samples[is_tracked, 4:]).as_matrix()
        if child in self._static or (poses == poses[0]).all():
            return poses[-1:]
        return interpolated(poses, samples[:, 0], times)
