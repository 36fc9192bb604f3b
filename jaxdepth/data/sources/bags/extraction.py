"""Copy a bag's frames into the disk cache, once, so that they can be read in any order.

Runs store the names and the fingerprints of these files, so both must stay as they are.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from jaxdepth.data.sources.bags.contents import BagContents, open_contents
from jaxdepth.data.sources.rgbd.layouts import TimedFiles
from jaxdepth.formats.bags import messages
from jaxdepth.formats.bags.topics import Topics
from jaxdepth.formats.bags.transforms import seconds
from jaxdepth.formats.listing import visible
from jaxdepth.formats.pose_files import PoseLog
from jaxdepth.runtime.cache import cache_folder, cached
from jaxdepth.runtime.errors import InputError, explain
from jaxdepth.runtime.file_stamps import file_stamps
from jaxdepth.runtime.progress import Progress

_VERSION = 2  # a part of the cache's key: raise it when the content changes
_INDEX = "index.json"
_CAMERA = "camera_info.yaml"
_POSES = "poses.npy"


class ExtractedBag(NamedTuple):
    """What the cache holds of a bag."""

    folder: Path  # has the bag's name, and holds the frames
    images: TimedFiles
    depths: TimedFiles  # in metres
    camera: Path | None  # a calibration file
    poses: PoseLog | None  # of the camera, at the images' times
    notes: list[str]


def extract_bag(bag: Path, asked: Topics) -> ExtractedBag:
    """Return a bag's frames, camera and poses. It reads the bag only if the cache lacks them."""
    files = visible(bag, "*") if bag.is_dir() else [bag]
    key = (_VERSION, bag.name, file_stamps(files), tuple(asked))
    try:
        entry = cached("bags", key, lambda entry: _extract(bag, asked, entry / bag.name))
    except OSError as error:
        raise InputError(
            f"Cannot copy the frames of {bag} to {cache_folder('bags')}: {explain(error)} "
            "XDG_CACHE_HOME moves that cache."
        ) from error

    folder = entry / bag.name
    index = json.loads((folder / _INDEX).read_bytes())
    images = [(time, folder / name) for time, name in index["images"]]
    depths = [(time, folder / name) for time, name in index["depths"]]
    camera = folder / _CAMERA if (folder / _CAMERA).exists() else None
    poses = None
    if (folder / _POSES).exists():
        poses = PoseLog(np.load(folder / _POSES), np.array([time for time, _ in images]))
    return ExtractedBag(folder, images, depths, camera, poses, index["notes"])


def _extract(bag: Path, asked: Topics, folder: Path) -> None:
    with open_contents(bag, asked) as contents:
        images, depths = _copy_frames(contents, bag, folder)
        calibration = contents.calibration()
        poses, notes = contents.camera_poses(np.array(sorted(images)))
    if calibration:
        (folder / _CAMERA).write_text(json.dumps(calibration))
    if poses is not None and np.isfinite(poses).any():
        np.save(folder / _POSES, poses.round(9))  # the precision that fingerprints were made at
    index = {
        "images": sorted(images.items()),
        "depths": sorted(depths.items()),
        "notes": [f"Topics of {bag}: {', '.join(filter(None, contents.topics))}.", *notes],
    }
    (folder / _INDEX).write_text(json.dumps(index))


def _copy_frames(
    contents: BagContents, bag: Path, folder: Path
) -> tuple[dict[float, str], dict[float, str]]:
    """Write the images and the depth maps, and return the names of their files by time."""
    topics = contents.topics
    for part in ("rgb", "depth"):
        (folder / part).mkdir(parents=True)
    images = {}
    depths = {}
    total = contents.count(topics.image) + contents.count(topics.depth)
    with Progress(
        f"Copying the frames of {bag} to {cache_folder('bags')}, once:", total
    ) as progress:
        for topic, message in contents.read([topics.image, topics.depth]):
            if topic == topics.image:
                images[seconds(message.header)] = _write_image(message, folder)
            else:
                depths[seconds(message.header)] = _write_depth(message, folder)
            progress.advance()
    if len(images) < contents.count(topics.image) / 2:
        raise InputError(f"The images of {topics.image} in {bag} have no time stamps of their own.")
    return images, depths


def _write_image(message: Any, folder: Path) -> str:
    """Write an image message, and return its file's name. A compressed one is copied as it is."""
    if message.__msgtype__.endswith("CompressedImage"):
        data = bytes(message.data)
        suffix = "jpg" if data.startswith(b"\xff\xd8") else "png"
        name = f"rgb/{_stem(message)}.{suffix}"
        (folder / name).write_bytes(data)
    else:
        name = f"rgb/{_stem(message)}.png"
        Image.fromarray(messages.picture(message)).save(folder / name, compress_level=1)
    return name


def _write_depth(message: Any, folder: Path) -> str:
    name = f"depth/{_stem(message)}.npz"
    np.savez_compressed(folder / name, depth=messages.metres(message))
    return name


def _stem(message: Any) -> str:
    stamp = message.header.stamp
    return f"{stamp.sec}.{stamp.nanosec:09d}"
