"""Which of a bag's topics hold the frames, their camera, their depth and their poses."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from jaxdepth.runtime.errors import InputError

_IMAGES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
_POSES = (
    *("nav_msgs/msg/Odometry", "geometry_msgs/msg/PoseStamped"),
    *("geometry_msgs/msg/PoseWithCovarianceStamped", "geometry_msgs/msg/TransformStamped"),
)
TRANSFORMS = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
NONE = "none"


class Topics(NamedTuple):
    """Each is empty if the bag has none. For poses, "tf" stands for the tree of transforms."""

    image: str
    info: str
    depth: str
    pose: str


def choose_topics(bag: Path, kinds: Mapping[str, str], depths: set[str], asked: Topics) -> Topics:
    """`kinds` gives each topic's type, and `depths` are the image topics that hold depth."""

    def pick(option: str, wanted: str, choices: list[str], near: str = "") -> str:
        if wanted == NONE or (not wanted and not choices):
            return ""
        if wanted in choices:
            return wanted
        above = set(PurePosixPath(near).parents)
        shared = {name: len(above.intersection(PurePosixPath(name).parents)) for name in choices}
        nearest = [name for name in choices if shared[name] == max(shared.values())]
        if not wanted and len(nearest) == 1:
            return nearest[0]
        fault = f"no such topic, {wanted}" if wanted else "several topics that could serve"
        raise InputError(
            f"{bag} has {fault}. Choose {option}= from: {', '.join(sorted(choices)) or 'nothing'}."
        )

    def of(types: tuple[str, ...]) -> list[str]:
        return [name for name, kind in kinds.items() if kind in types]

    if not (image := pick("topic", asked.image, [t for t in of(_IMAGES) if t not in depths])):
        raise InputError(f"{bag} has no colour or grey images. Its topics: {', '.join(kinds)}.")
    info = pick("info_topic", asked.info, of(("sensor_msgs/msg/CameraInfo",)), image)
    aligned = [name for name in depths if re.search("aligned|registered", name)]
    depth = pick("depth_topic", asked.depth, [*depths] if asked.depth else aligned or [*depths])
    tree = ["tf"] if any("static" not in name for name in of(TRANSFORMS)) else []
    poses = [*of(_POSES), *tree] if asked.pose else of(_POSES) or tree
    return Topics(image, info, depth, pick("pose_topic", asked.pose, poses))
