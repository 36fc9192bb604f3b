"""Read a bag's messages by topic, and work out its camera and the camera's poses."""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxdepth.formats.bags import messages
from jaxdepth.formats.bags.topics import TRANSFORMS, Topics, choose_topics
from jaxdepth.formats.bags.transforms import Tree
from jaxdepth.formats.poses import Poses
from jaxdepth.runtime.errors import InputError, explain

_BODY = "the body"  # stands for the coordinate frame of a pose message that names none


@contextlib.contextmanager
def open_contents(bag: Path, asked: Topics) -> Iterator["BagContents"]:
    """Open a bag for the length of a block, and choose the topics that were not asked for."""
    try:
        from rosbags.highlevel import AnyReader
        from rosbags.typesys import Stores, get_typestore
    except ImportError as error:
        raise InputError(
            'Bags need the `ros` extra. In your clone, run: pip install ".[ros]"'
        ) from error
    try:
        with AnyReader([bag], default_typestore=get_typestore(Stores.LATEST)) as reader:
            yield BagContents(reader, bag, asked)
    except (InputError, OSError):
        raise
    except Exception as error:  # each container format has its own exceptions
        raise InputError(f"Cannot read the bag {bag}: {explain(error)}") from error


class BagContents:
    """An open bag.

    Attributes:
        topics: those that hold the images, their calibration, their depth and their poses.
    """

    def __init__(self, reader: Any, bag: Path, asked: Topics) -> None:
        self._reader = reader
        self._types = {name: info.msgtype for name, info in reader.topics.items() if info.msgcount}
        first_images = {
            topic: self._first_message(topic)
            for topic, message_type in self._types.items()
            if str(message_type).endswith("Image")
        }
        depth_topics = {
            topic for topic, image in first_images.items() if messages.is_depth(topic, image)
        }
        self.topics = choose_topics(bag, self._types, depth_topics, asked)
        self._camera_frame = first_images[self.topics.image].header.frame_id
        if self.topics.depth and not asked.depth:
            depth_frame = first_images[self.topics.depth].header.frame_id
            if depth_frame != self._camera_frame:
                raise InputError(
                    f"In {bag}, {self.topics.depth} is seen from {depth_frame}, and the images "
                    f"from {self._camera_frame}. Depth must be registered to them. If it is, add "
                    f"depth_topic={self.topics.depth}, or else depth_topic=none."
                )

    def count(self, topic: str) -> int:
        """Return the number of a topic's messages. An empty name has none."""
        return self._reader.topics[topic].msgcount if topic else 0

    def read(self, topics: Collection[str]) -> Iterator[tuple[str, Any]]:
        """Yield the messages of some topics in the order of recording, each after its topic."""
        connections = [link for link in self._reader.connections if link.topic in topics]
        if not connections:  # the library would take that for all topics
            return
        for connection, _, data in self._reader.messages(connections):
            yield connection.topic, self._reader.deserialize(data, connection.msgtype)

    def calibration(self) -> dict[str, Any] | None:
        """Return the images' calibration with ROS's keys, or None if the bag has none."""
        if not self.topics.info:
            return None
        info = self._first_message(self.topics.info)
        matrix = _numbers(info, "K")
        if not matrix[0]:  # a camera that was never calibrated sends zeros
            return None
        calibration = {"width": info.width, "height": info.height, "K": matrix}
        if "rect" not in self.topics.image:
            return calibration | {
                "D": _numbers(info, "D"),
                "distortion_model": info.distortion_model,
            }
        projection = _numbers(info, "P")
        return calibration | {"K": projection} if projection[0] else calibration

    def camera_poses(self, times: Float[np.ndarray, " n"]) -> tuple[Poses | None, list[str]]:
        """Return the camera's pose at each time, or None if the bag has no poses, and any notes."""
        if not self.topics.pose:
            return None, []
        camera = self._camera_frame
        tree = self._transforms()
        if self.topics.pose == "tf":
            if tree.moves(camera):
                return tree.poses(camera, times), []
            return None, [f"Its transforms do not move the frame {camera}, so it has no poses."]
        body, body_poses = self._body_poses(times)
        if body in tree.chain(camera):
            return body_poses @ tree.poses(camera, times, upto=body), []
        return body_poses, [
            f"No transform leads from {body} to {camera}, so the poses are taken as the camera's, "
            "in whichever axes agree with the frames."
        ]

    def _first_message(self, topic: str) -> Any:
        return next(self.read([topic]))[1]

    def _transforms(self) -> Tree:
        tree = Tree()
        topics = [topic for topic, kind in self._types.items() if kind in TRANSFORMS]
        for topic, message in self.read(topics):
            for link in message.transforms:
                tree.add(link.header, link.child_frame_id, link.transform, "static" in topic)
        return tree

    def _body_poses(self, times: Float[np.ndarray, " n"]) -> tuple[str, Poses]:
        """Return the name of the coordinate frame that the pose topic follows, and its poses."""
        path = Tree()
        body = _BODY
        for _, message in self.read([self.topics.pose]):
            body = getattr(message, "child_frame_id", "").lstrip("/") or _BODY
            path.add(message.header, _BODY, _pose_in(message))
        return body, path.poses(_BODY, times)


def _pose_in(message: Any) -> Any:
    """Return the transform or the pose in a message, without any covariance around it."""
    transform = getattr(message, "transform", None)
    return transform or getattr(message.pose, "pose", message.pose)


def _numbers(info: Any, name: str) -> list[float]:
    """Return an array of a `CameraInfo`. ROS 1 names it in capitals, and ROS 2 in lower case."""
    return np.ravel(vars(info).get(name, vars(info).get(name.lower()))).tolist()
