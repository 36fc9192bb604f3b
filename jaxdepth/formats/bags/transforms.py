"""ROS's tree of coordinate frames."""

import collections
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from jaxdepth.formats.pose_matching import interpolated
from jaxdepth.formats.poses import Poses


def seconds(header: Any) -> float:
    return header.stamp.sec + header.stamp.nanosec / 1e9


class Tree:
    """Names lose ROS 1's leading slash."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}
        self._links: dict[str, list[list[float]]] = collections.defaultdict(list)
        self._static: set[str] = set()

    def add(self, header: Any, child: str, pose: Any, static: bool = False) -> None:
        """`pose` is a Pose or a Transform."""
        p, q = (
            (pose.position, pose.orientation)
            if hasattr(pose, "position")
            else (pose.translation, pose.rotation)
        )
        self._parents[child := child.lstrip("/")] = header.frame_id.lstrip("/")
        self._links[child].append([seconds(header), p.x, p.y, p.z, q.x, q.y, q.z, q.w])
        if static:
            self._static.add(child)

    def chain(self, frame: str) -> list[str]:
        """From a frame up to its root."""
        names = [frame.lstrip("/")]
        while names[-1] in self._parents and self._parents[names[-1]] not in names:
            names.append(self._parents[names[-1]])
        return names

    def moves(self, frame: str) -> bool:
        return not self._static.issuperset(self.chain(frame)[:-1])

    def poses(self, frame: str, times: Float[np.ndarray, " n"], upto: str | None = None) -> Poses:
        """Of a frame in its root, or in the frame `upto` above it."""
        chain, result = self.chain(frame), np.tile(np.eye(4), (len(times), 1, 1))
        for name in chain[: chain.index(upto) if upto else -1]:
            rows = np.array(self._links[name])
            links = np.tile(np.eye(4), (len(rows), 1, 1))
            known = np.linalg.norm(rows[:, 4:], axis=1) > 0.5  # a lost tracker sends zeros
            links[~known], links[known, :3, 3] = np.nan, rows[known, 1:4]
            if known.any():
                links[known, :3, :3] = Rotation.from_quat(rows[known, 4:]).as_matrix()
            steady = name in self._static or (links == links[0]).all()
            result = (links[-1] if steady else interpolated(links, rows[:, 0], times)) @ result
        return result
