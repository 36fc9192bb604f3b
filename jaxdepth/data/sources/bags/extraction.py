"""A bag's frames, copied once into the user's cache as a folder in TUM's layout."""

import fcntl
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from jaxdepth.formats.bags import messages
from jaxdepth.formats.bags.topics import TRANSFORMS, Topics, choose_topics
from jaxdepth.formats.bags.transforms import Tree, seconds
from jaxdepth.formats.listing import visible
from jaxdepth.formats.poses import Poses
from jaxdepth.runtime.cache import cache_folder
from jaxdepth.runtime.errors import InputError, explain
from jaxdepth.runtime.progress import Countdown
from jaxdepth.runtime.writing import whole_file, write_json

_VERSION = 1
_BODY = "the body"  # the frame of a pose that names none


def extracted(bag: Path, asked: Topics) -> tuple[Path, list[str]]:
    """The folder, and notes for the user. Frames that an interrupted call has written are kept."""
    try:
        from rosbags.highlevel import AnyReader
        from rosbags.typesys import Stores, get_typestore
    except ImportError as error:
        raise InputError(
            'Bags need the `ros` extra. In your clone, run: pip install ".[ros]"'
        ) from error
    files = visible(bag, "*") if bag.is_dir() else [bag]
    facts = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime) for file in files]
    digest = hashlib.sha256(ascii((_VERSION, facts, asked)).encode()).hexdigest()[:32]
    (folder := cache_folder("bags") / digest / bag.name).mkdir(parents=True, exist_ok=True)
    with (folder.parent / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done := folder.parent / "notes.json").exists():
            try:
                with AnyReader([bag], default_typestore=get_typestore(Stores.LATEST)) as reader:
                    write_json(done, {"notes": _extract(reader, bag, asked, folder)})
            except (InputError, OSError):
                raise
            except Exception as error:  # each container has its own kinds
                raise InputError(f"Cannot read the bag {bag}: {explain(error)}") from error
    return folder, json.loads(done.read_bytes())["notes"]


def _extract(reader: Any, bag: Path, asked: Topics, folder: Path) -> list[str]:
    def read(names: list[str]) -> Any:
        connections = [each for each in reader.connections if each.topic in names]
        for each, _, data in reader.messages(connections) if connections else ():
            yield each.topic, reader.deserialize(data, each.msgtype)

    kinds = {name: each.msgtype for name, each in reader.topics.items() if each.msgcount}
    firsts = {
        name: next(read([name]))[1] for name, kind in kinds.items() if str(kind).endswith("Image")
    }
    depths = {name for name, first in firsts.items() if messages.is_depth(name, first)}
    topics, tree = choose_topics(bag, kinds, depths, asked), Tree()
    camera = firsts[topics.image].header.frame_id
    if (
        topics.depth
        and (other := firsts[topics.depth].header.frame_id) != camera
        and not asked.depth
    ):
        raise InputError(
            f"In {bag}, {topics.depth} is seen from {other}, and the images from {camera}. Depth "
            f"must be registered to them. If it is, add depth_topic={topics.depth}, or else "
            "depth_topic=none."
        )
    if topics.info:
        _write_camera(next(read([topics.info]))[1], "rect" in topics.image, folder)
    lists: dict[str, dict[float, str]] = {topics.image: {}, topics.depth: {}}
    total = sum(reader.topics[name].msgcount for name in filter(None, lists))
    countdown = Countdown(f"Copying the frames of {bag} to {folder}, once", "frames", total)
    for topic, message in read([*lists]):
        name = _write_frame(message, topic == topics.depth, folder)
        lists[topic][seconds(message.header)] = name
        countdown.advance()
    countdown.close()
    if len(lists[topics.image]) < reader.topics[topics.image].msgcount / 2:
        raise InputError(f"The images of {topics.image} in {bag} have no time stamps of their own.")
    for name, topic in (("rgb.txt", topics.image), ("depth.txt", topics.depth)):
        (folder / name).write_text(
            "".join(f"{t:.9f} {x}\n" for t, x in sorted(lists[topic].items()))
        )
    notes = [f"Topics of {bag}: {', '.join(filter(None, topics))}."]
    for topic, message in read([name for name, kind in kinds.items() if kind in TRANSFORMS]):
        for each in message.transforms:
            tree.add(each.header, each.child_frame_id, each.transform, "static" in topic)
    times = np.array(sorted(lists[topics.image]))
    if topics.pose == "tf" and not tree.moves(camera):
        return [*notes, f"Its transforms do not move the frame {camera}, so it has no poses."]
    if topics.pose == "tf":
        _write_poses(tree.poses(camera, times), times, folder)
    elif topics.pose:
        poses, note = _carried(read([topics.pose]), tree, camera, times)
        _write_poses(poses, times, folder)
        notes += note
    return notes


def _carried(stream: Any, tree: Tree, camera: str, times: np.ndarray) -> tuple[Poses, list[str]]:
    """The camera's poses, from those of the body that carries it."""
    path, body = Tree(), _BODY
    for _, message in stream:
        body = getattr(message, "child_frame_id", "").lstrip("/") or _BODY
        pose = getattr(message, "transform", None) or getattr(message.pose, "pose", message.pose)
        path.add(message.header, _BODY, pose)
    poses, chain = path.poses(_BODY, times), tree.chain(camera)
    if body in chain:
        return poses @ tree.poses(camera, times, upto=body), []
    return poses, [
        f"No transform leads from {body} to {camera}, so the poses are taken for the camera's, in "
        "whichever axes the frames bear out."
    ]


def _write_frame(message: Any, is_depth: bool, folder: Path) -> str:
    stem = f"{message.header.stamp.sec}.{message.header.stamp.nanosec:09d}"
    is_jpeg = not hasattr(message, "encoding") and bytes(message.data[:2]) == b"\xff\xd8"
    name = f"depth/{stem}.npz" if is_depth else f"rgb/{stem}.{'jpg' if is_jpeg else 'png'}"
    if not (folder / name).exists():
        with whole_file(folder / name) as draft:
            if is_depth:
                np.savez_compressed(draft, depth=messages.metres(message))
            elif hasattr(message, "encoding"):
                Image.fromarray(messages.picture(message)).save(draft, compress_level=1)
            else:
                draft.write_bytes(bytes(message.data))
    return name


def _write_camera(info: Any, is_rectified: bool, folder: Path) -> None:
    """ROS 2 spells the matrices in small letters. A camera without a calibration sends zeros."""
    k, d, p = (
        np.ravel(getattr(info, x if hasattr(info, x) else x.lower())).tolist() for x in "KDP"
    )
    stored = {"width": info.width, "height": info.height, "K": p if is_rectified and p[0] else k}
    if not is_rectified:
        stored |= {"D": d, "distortion_model": info.distortion_model}
    if k[0]:
        write_json(folder / "camera_info.yaml", stored)


def _write_poses(poses: Poses, times: np.ndarray, folder: Path) -> None:
    if (known := np.isfinite(poses[:, 0, 0])).any():
        rows = np.full((len(times), 8), np.nan)
        rows[:, 0], rows[:, 1:4] = times, poses[:, :3, 3]
        rows[known, 4:] = Rotation.from_matrix(poses[known, :3, :3]).as_quat()
        np.savetxt(folder / "groundtruth.txt", rows, "%.9f")
