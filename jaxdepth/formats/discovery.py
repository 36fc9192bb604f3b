"""Finding the videos and the runs of frames under a path, and never taking depth maps for them."""

import collections
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

from jaxdepth.formats import images
from jaxdepth.formats.clips import Clip, is_video
from jaxdepth.formats.listing import left_out, visible
from jaxdepth.runtime.errors import InputError

_DEPTH_NAME = re.compile(
    r"(^|[^a-z])(depths?|disp|disparity|confidence)"
    r"([^a-z]*(maps?|images?|vis|preview|colou?r(ed)?|raw|registered|png))*[^a-z]*$"
)


def find_clips(path: Path) -> tuple[list[Clip], list[str]]:
    """A file; or the videos under a folder; or else its frames, or those of each folder in it.

    Also returns what was left out.
    """
    if not path.is_dir():
        if path.suffix.lower() in images.SUFFIXES:
            raise InputError(f"{path} is one image. Give a video, or a folder of frames.")
        return [Clip(path.name, path)], []
    files = [file for file in visible(path, "**/*") if not file.is_dir()]
    videos = list(filter(is_video, files))
    pictures = [file for file in files if file.suffix.lower() in images.SUFFIXES]
    if videos:
        depth = _named_depth(videos, path)
        clips = [Clip(f.relative_to(path).as_posix(), f) for f in videos if f not in depth]
        unused, reason = pictures, "beside videos, pictures are not read"
    else:
        near = [file for file in pictures if path in (file.parent, file.parent.parent)]
        depth = _depth_maps(near, path)
        clips = _runs([file for file in near if file not in depth], path)
        used = depth.union(*(clip.pictures for clip in clips))
        unused = [file for file in pictures if file not in used]
        reason = "frames are read from the folder itself, or else from the folders directly in it"
    if not clips:
        raise InputError(
            f"{path} holds no video, and no run of frames{' but depth maps' if depth else ''}. If "
            f"it is a data set, name its kind, as in kitti:{path} or rgbd:{path},unit=mm."
        )
    notes = left_out(path, sorted(depth), "they are depth maps, not what a camera saw")
    return clips, notes + left_out(path, unused, reason)


def _has_depth_name(file: Path) -> bool:
    return any(_DEPTH_NAME.search(name.lower()) for name in (file.stem, file.parent.name))


def _named_depth(files: Sequence[Path], root: Path) -> set[Path]:
    """If all have such a name, it is the project's name, and tells nothing."""
    named = {file for file in files if _has_depth_name(file.relative_to(root))}
    return named if len(named) < len(files) else set()


def _depth_maps(pictures: Sequence[Path], root: Path) -> set[Path]:
    """Deep grey pictures are depth beside ordinary ones, or by name. Alone, they are thermal."""
    series = collections.defaultdict(list)
    for file in pictures:
        series[file.parent, re.sub(r"\d+", "", file.name)].append(file)
    deep = {file for files in series.values() if images.is_deep_grey(files[0]) for file in files}
    named = _named_depth(pictures, root) | set(filter(_has_depth_name, deep))
    return named | deep if set(pictures) - named - deep else named


def _runs(frames: Sequence[Path], root: Path) -> list[Clip]:
    folders = collections.defaultdict(list)
    for file in frames:
        folders[file.parent].append(file)
    if len(own := folders.pop(root, [])) > 2 or (own and not folders):
        return [Clip("frames", root, in_order(own))]
    return [Clip(folder.name, folder, in_order(folders[folder])) for folder in sorted(folders)]


def in_order(files: Sequence[Path]) -> tuple[Path, ...]:
    """By their numbers: 10 follows 9, and 41.1 follows 41.05. But beside 1.10, 1.1 counts."""

    def parts(file: Path, number: str) -> tuple[str | Decimal, ...]:
        pieces = re.split(f"({number})", file.stem.lower())  # text at the even places
        return tuple(Decimal(piece) if n % 2 else piece for n, piece in enumerate(pieces))

    number = r"\d+(?:\.\d+)?"
    if len({parts(file, number) for file in files}) < len({file.stem.lower() for file in files}):
        number = r"\d+"
    return tuple(sorted(files, key=lambda file: parts(file, number)))
