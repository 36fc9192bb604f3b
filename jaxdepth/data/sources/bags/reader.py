"""`bag:PATH`."""

from pathlib import Path
from typing import Literal

from jaxdepth.data.sources.bags.extraction import extracted
from jaxdepth.data.sources.rgbd.folders import scoring
from jaxdepth.data.sources.rgbd.layouts import tum_layout
from jaxdepth.data.sources.rgbd.sequence import RgbdSequence
from jaxdepth.formats.bags.topics import Topics
from jaxdepth.formats.label_files import read_stored
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.locations import in_bucket


def open_bag(
    bag: Path,
    *,
    topic: str = "",
    info_topic: str = "",
    depth_topic: str = "",
    pose_topic: str = "",
    max_depth: str = "",
    frames: str = "",
    camera: str = "",
    camera_id: str = "",
    trust_camera: Literal["true", "false"] = "false",
    fov: str = "",
    poses: str = "",
    poses_as: Literal["camera_to_world", "world_to_camera", "positions"] = "camera_to_world",
    pose_unit: str = "",
    mask: str = "",
) -> RgbdSequence:
    if in_bucket(bag):
        raise InputError(f"A bag is read from a disk. Copy {bag} here, or pack it where it lies.")
    folder, notes = extracted(bag, Topics(topic, info_topic, depth_topic, pose_topic))
    layout, info = tum_layout(folder), folder / "camera_info.yaml"
    options = {"frames": frames, "camera": camera, "camera_id": camera_id, "fov": fov, "mask": mask}
    options |= {"poses": poses, "poses_as": poses_as, "unit": pose_unit}
    return RgbdSequence(
        folder,
        layout._replace(camera=info if info.exists() else None),
        read_stored,
        scoring(max_depth),
        options | {"trust_camera": trust_camera},
        notes=notes,
        stated_cap=bool(max_depth),
    )
