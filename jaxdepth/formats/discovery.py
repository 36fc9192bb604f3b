"""Find the videos and the folders of frames under a path, and tell them from depth maps."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path

from natsort import natsort_keygen, ns

from jaxdepth.formats import images
from jaxdepth.formats.clips import Clip, is_video
from jaxdepth.formats.listing import left_out, visible
from jaxdepth.runtime.errors import InputError

_DEPTH_NAME = re.compile(
    r"(^|[^a-z])(depths?|disp|disparity|confidence)"
    r"([^a-z]*(maps?|images?|vis|preview|colou?r(ed)?|raw|registered|png))*[^a-z]*$"
)
_BY_INTEGERS = natsort_keygen(alg=ns.IGNORECASE)
_BY_DECIMALS = natsort_keygen(alg=ns.IGNORECASE | ns.FLOAT | ns.NOEXP)


def find_clips(path: Path) -> tuple[list[Clip], list[str]]:
    """Return the clips at a path, and sentences about the files that were left out.

    A file is one clip. In a folder, each video at any depth is a clip. If there is none, the
    folder's own frames are one clip, or else the frames of each folder directly in it.
    """
    if not path.is_dir():
        if path.suffix.lower() in images.SUFFIXES:
            raise InputError(f"{path} is one image. Give a video, or a folder of frames.")
        return [Clip(path.name, path)], []
    files = [file for file in visible(path, "**/*") if not file.is_dir()]
    videos = [file for file in files if is_video(file)]
    pictures = [file for file in files if file.suffix.lower() in images.SUFFIXES]
    if videos:
        depth_maps = _named_as_depth(videos, path)
        videos = [file for file in videos if file not in depth_maps]
        clips = [Clip(file.relative_to(path).as_posix(), file) for file in videos]
        unused = pictures
        reason = "beside videos, pictures are not read"
    else:
        candidates = [file for file in pictures if path in (file.parent, file.parent.parent)]
        depth_maps = _depth_maps(candidates, path)
        clips = _clips_of_frames([file for file in candidates if file not in depth_maps], path)
        explained = depth_maps.union(*(clip.pictures for clip in clips))
        unused = [file for file in pictures if file not in explained]
        reason = "frames are read from the folder itself, or else from the folders directly in it"
    if not clips:
        exception = " but depth maps" if depth_maps else ""
        raise InputError(
            f"{path} holds no video, and no run of frames{exception}. If it is a data set, name "
            f"its kind, as in kitti:{path} or rgbd:{path},unit=mm."
        )
    notes = left_out(path, sorted(depth_maps), "they are depth maps, not what a camera saw")
    return clips, notes + left_out(path, unused, reason)


def in_order(files: Sequence[Path]) -> tuple[Path, ...]:
    """Sort frames by the numbers in their names, so that 10 follows 9, and 41.1 follows 41.05.

    If two names are equal as decimals, such as 1.1 and 1.10, the point separates two counts.
    """
    stems = {file.stem.lower() for file in files}
    has_decimals = any(re.search(r"\d\.\d", stem) for stem in stems)
    key = _BY_INTEGERS
    if has_decimals and len(set(map(_BY_DECIMALS, stems))) == len(stems):
        key = _BY_DECIMALS
    return tuple(sorted(files, key=lambda file: key(file.stem)))


def _has_depth_name(file: Path) -> bool:
    return any(_DEPTH_NAME.search(name.lower()) for name in (file.stem, file.parent.name))


def _named_as_depth(files: Sequence[Path], root: Path) -> set[Path]:
    """Return the files whose names say depth. If all do, that is only the project's name."""
    named = {file for file in files if _has_depth_name(file.relative_to(root))}
    return named if len(named) < len(files) else set()


def _depth_maps(pictures: Sequence[Path], root: Path) -> set[Path]:
    """Return the pictures that are depth maps.

    Grey pictures of more than 8 bits count if their names say so, or if ordinary pictures lie
    beside them. Otherwise they are a thermal camera's frames.
    """
    series = collections.defaultdict(list)
    for file in pictures:
        name_without_numbers = re.sub(r"\d+", "", file.name)
        series[file.parent, name_without_numbers].append(file)
    deep_grey: set[Path] = set()
    for files in series.values():
        if images.is_deep_grey(files[0]):
            deep_grey.update(files)
    named = _named_as_depth(pictures, root) | set(filter(_has_depth_name, deep_grey))
    ordinary = set(pictures) - named - deep_grey
    return named | deep_grey if ordinary else named


def _clips_of_frames(frames: Sequence[Path], root: Path) -> list[Clip]:
    """Group frames by their folder. One or two stray pictures in `root` do not hide its folders."""
    by_folder = collections.defaultdict(list)
    for file in frames:
        by_folder[file.parent].append(file)
    in_root = by_folder.pop(root, [])
    if len(in_root) > 2 or (in_root and not by_folder):
        return [Clip("frames", root, in_order(in_root))]
    return [Clip(folder.name, folder, in_order(by_folder[folder])) for folder in sorted(by_folder)]
