"""The reader of `bag:PATH`, which opens a ROS bag as an RGB-D recording."""

import dataclasses
from pathlib import Path

from jaxdepth.data.options import DepthCap
from jaxdepth.data.sources.bags.extraction import extract_bag
from jaxdepth.data.sources.rgbd.collection import capped_at
from jaxdepth.data.sources.rgbd.layouts import timed_layout
from jaxdepth.data.sources.rgbd.sequence import RgbdSequence
from jaxdepth.data.sources.video.options import RecordingOptions
from jaxdepth.formats.bags.topics import Topics
from jaxdepth.formats.label_files import read_stored
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.locations import in_bucket
from jaxdepth.runtime.settings import setting


@dataclasses.dataclass(frozen=True)
class BagOptions(RecordingOptions):
    """The options of `bag:`. A topic must be named only where several could serve."""

    topic: str = setting("", "The topic of the images.")
    info_topic: str = setting("", "The topic of their calibration, or `none`.")
    depth_topic: str = setting("", "The topic of their depth, or `none`.")
    pose_topic: str = setting("", "The topic of the poses, `tf`, or `none`.")
    max_depth: DepthCap = setting(None, "Labels beyond so many metres are ignored. By default 80.")


def open_bag(bag: Path, options: BagOptions) -> RgbdSequence:
    """Open a bag. The first time, this copies its frames to the cache."""
    if in_bucket(bag):
        raise InputError(f"A bag is read from a disk. Copy {bag} here, or pack it where it lies.")
    asked = Topics(options.topic, options.info_topic, options.depth_topic, options.pose_topic)
    extracted = extract_bag(bag, asked)
    layout = timed_layout(extracted.images, extracted.depths, "m")._replace(
        camera=extracted.camera,
        poses=bag if extracted.poses else None,
        pose_log=extracted.poses,
    )
    return RgbdSequence(
        extracted.folder,
        layout,
        read_stored,
        capped_at(options.max_depth),
        options,
        notes=extracted.notes,
        stated_cap=options.max_depth is not None,
    )
