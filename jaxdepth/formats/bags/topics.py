"""Choose the topics of a bag that hold the frames, their camera, their depth and their poses."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from jaxdepth.runtime.errors import InputError

TRANSFORMS = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
NONE = "none"  # what a user gives to leave a topic out
_IMAGES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
_CAMERAS = ("sensor_msgs/msg/CameraInfo",)
_POSES = (
    "nav_msgs/msg/Odometry",
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "geometry_msgs/msg/TransformStamped",
)


class Topics(NamedTuple):
    """The names of the topics, each empty if there is none. The pose "tf" is the transform tree."""

    image: str
    info: str
    depth: str
    pose: str


def choose_topics(bag: Path, kinds: Mapping[str, str], depths: set[str], asked: Topics) -> Topics:
    """Return the topics to read. Raise if one is ambiguous, or if one that was asked for is absent.

    Args:
        bag: the bag, for messages.
        kinds: each topic's message type.
        depths: the image topics that hold depth.
        asked: the user's choices.
    """

    def topics_of(types: tuple[str, ...]) -> list[str]:
        return [name for name, kind in kinds.items() if kind in types]

    pictures = [name for name in topics_of(_IMAGES) if name not in depths]
    image = _choose(bag, "topic", asked.image, pictures)
    if not image:
        raise InputError(f"{bag} has no colour or grey images. Its topics: {', '.join(kinds)}.")
    info = _choose(bag, "info_topic", asked.info, topics_of(_CAMERAS), beside=image)

    depth_choices = list(depths)
    if not asked.depth:
        aligned = [name for name in depths if re.search("aligned|registered", name)]
        depth_choices = aligned or depth_choices
    depth = _choose(bag, "depth_topic", asked.depth, depth_choices)

    pose_choices = topics_of(_POSES)
    has_moving_transforms = any("static" not in name for name in topics_of(TRANSFORMS))
    if has_moving_transforms and (asked.pose or not pose_choices):
        pose_choices.append("tf")
    pose = _choose(bag, "pose_topic", asked.pose, pose_choices)
    return Topics(image, info, depth, pose)


def _choose(bag: Path, option: str, asked: str, choices: list[str], beside: str = "") -> str:
    """Return the topic that was asked for, or else the one whose namespace is nearest `beside`."""
    if asked == NONE or (not asked and not choices):
        return ""
    if asked in choices:
        return asked
    namespaces = set(PurePosixPath(beside).parents)
    in_common = {name: len(namespaces & set(PurePosixPath(name).parents)) for name in choices}
    nearest = [name for name in choices if in_common[name] == max(in_common.values())]
    if not asked and len(nearest) == 1:
        return nearest[0]
    problem = f"no such topic, {asked}" if asked else "several topics that could serve"
    listed = ", ".join(sorted(choices)) or "nothing"
    raise InputError(f"{bag} has {problem}. Choose {option}= from: {listed}.")
