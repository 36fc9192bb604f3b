"""The pictures and the videos' frames under a path as single images, with no need of motion."""

import contextlib
import fcntl
import hashlib
import itertools
import json
from pathlib import Path

from PIL import Image

from jaxdepth.formats.clips import Clip
from jaxdepth.runtime.cache import cache_folder
from jaxdepth.runtime.progress import Countdown
from jaxdepth.runtime.writing import write_json

_INTERVAL = 0.2  # seconds; frames that are nearer in time say little more


def stills_of(clip: Clip, span: tuple[int, int | None], longest: int, most: int) -> dict[str, Path]:
    """Files, by their examples' names. A video gives five a second, up to about `most`."""
    if clip.pictures:
        return {f"{clip.name}/{file.name}": file for file in clip.pictures[slice(*span)]}
    facts = (str(clip.path.resolve()), (stat := clip.path.stat()).st_size, stat.st_mtime)
    digest = hashlib.sha256(ascii(("stills", facts, span, longest, most)).encode()).hexdigest()[:32]
    (folder := cache_folder("video") / digest).mkdir(exist_ok=True)
    with (folder / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "index.json").exists():
            write_json(folder / "index.json", {"numbers": _fill(folder, clip, span, longest, most)})
    numbers = json.loads((folder / "index.json").read_bytes())["numbers"]
    return {f"{clip.name} frame {number}": folder / f"{number}.jpg" for number in numbers}


def _fill(
    folder: Path, clip: Clip, span: tuple[int, int | None], longest: int, most: int
) -> list[int]:
    count = min(filter(None, (clip.measure()[1], span[1])), default=0) - span[0]
    stride, numbers, due = max(count // most, 1) if most else 1, [], 0.0
    countdown = Countdown(f"Reading {clip.path}, once", "frames", count // stride)
    with contextlib.closing(clip.frames(longest)) as frames, contextlib.closing(countdown):
        for frame in itertools.islice(frames, *span, stride):
            countdown.advance()
            if frame.time >= due:
                Image.fromarray(frame.image()).save(folder / f"{frame.number}.jpg", quality=97)
                numbers.append(frame.number)
                due = frame.time + 0.99 * _INTERVAL
    return numbers
