"""A video, a folder of videos or a folder of frames, as a data set."""

import collections
import functools
from pathlib import Path
from typing import Any

import numpy as np

from jaxdepth.data.cameras import ASSUMED_FOV, Capture
from jaxdepth.data.contents import Contents
from jaxdepth.data.samples import Labelled, Remarks, Samples, Scoring, Size, Triplet
from jaxdepth.data.sources.video.clips import Clip
from jaxdepth.data.sources.video.discovery import find_clips
from jaxdepth.data.sources.video.keyframes import PARALLAX
from jaxdepth.data.sources.video.options import METRES, Options
from jaxdepth.data.sources.video.recording import Recording
from jaxdepth.system.errors import InputError

_STORED = 640  # pixels along a cached frame's longer side, unless the network wants more


class Video:
    """A clip in which the camera never moves is left out, and all being so is an error."""

    scoring = Scoring(max_depth=80.0, align="median")

    def __init__(self, path: Path, **options: Any) -> None:
        self._path, self._options, self._longest = path, Options(**options), _STORED
        self._clips, self._notes = find_clips(path)
        self._recording = functools.cache(self._open)
        for name in ("speeds", "poses", "right", "depths"):
            if len(self._clips) > 1 and "{name}" not in options.get(name, "{name}"):
                raise InputError(
                    f"{path} has {len(self._clips)} clips, and each needs its own {name}. Put "
                    f"{{name}} in that path, which stands for a clip's name."
                )

    def frame_size(self) -> Size:
        return self._clips[0].measure()[0]

    def triplets(self, size: Size) -> Samples[Triplet]:
        self._longest = max(_STORED, *size)
        pairs = [(each, middle) for each in self._moving() for middle in each.footage.middles]
        return Samples(
            [f"{each.clip.name} frame {each.footage.numbers[middle]}" for each, middle in pairs],
            lambda index: pairs[index][0].example(pairs[index][1], size),
        )

    def capture(self, size: Size) -> Capture:
        return Capture(
            {each.clip.name: each.camera for each in self._moving()},
            tuple(name for name in METRES if getattr(self._options, name)),
        )

    def remarks(self) -> Remarks:
        problems = [problem for each in self._all() for problem in _problems(each)]
        return Remarks(problems, [*self._notes, *(n for each in self._all() for n in each.notes)])

    def contents(self) -> Contents:
        joined: Contents = collections.defaultdict(list)
        for each in self._moving():
            for name, items in each.contents.items():
                joined[name] += items
        return dict(joined)

    def labelled(self, split: str) -> Samples[Labelled]:
        raise InputError(
            f"{self._path} is video, which has no depth labels. Train on it with the recipe "
            "`video`, and score on labelled frames, such as rgbd:PATH,unit=mm."
        )

    def has_labels(self, split: str) -> bool:
        return False

    def inspect(self) -> dict[str, Any]:
        clips: dict[str, dict[str, Any]] = {}
        problems, notes = [], list(self._notes)
        for clip in self._clips:
            try:
                each = self._recording(clip, _STORED)
            except InputError as error:
                problems.append(str(error))
                continue
            problems += _problems(each)
            notes += each.notes
            clips[clip.name] = {
                "frames": len(each.footage.times) - self._options.span()[0],
                "examples": len(each.footage.middles),
                "shots": each.footage.shots,
                "camera": each.camera.to_json(),
            }
            if each.travel:
                clips[clip.name] |= each.travel.summary(each.times, self._options.span()[0])
        totals = {key: sum(clip[key] for clip in clips.values()) for key in ("frames", "examples")}
        for key, join in (("path_length", np.sum), ("median_speed", np.median)):
            if values := [clip[key] for clip in clips.values() if key in clip]:
                totals[key] = float(join(values))
        remarks = {"problems": list(dict.fromkeys(problems)), "notes": notes}
        return {**totals, "clips": clips, "splits": {}, **remarks}

    def _open(self, clip: Clip, longest: int) -> Recording:
        return Recording(clip, self._options, longest)

    def _all(self) -> list[Recording]:
        return [self._recording(clip, self._longest) for clip in self._clips]

    def _moving(self) -> list[Recording]:
        if not (moving := [each for each in self._all() if each.footage.middles]):
            raise InputError(_problems(self._all()[0])[0])
        return moving


def _problems(recording: Recording) -> list[str]:
    footage, path = recording.footage, recording.clip.path
    if len(footage.times) < 3:
        return [f"{path} is too short: training needs three frames, and it has fewer."]
    if not footage.middles and len(footage.numbers) > max(2, len(footage.times) / 2):
        return [
            f"The frames of {path} cannot be followed from one to the next. The camera must "
            "move smoothly, and the frames be in order, and neither blank nor blurred."
        ]
    if not footage.middles:
        return [
            f"The camera never moves in {path}, or too briefly, and depth is learned from its "
            "motion. Film while you walk or drive. If a bonnet fills half the view, give a mask."
        ]
    problems = list(recording.problems)
    if footage.cut_off:
        problems.append(footage.cut_off)
    if footage.parallax < PARALLAX / 4:
        problems.append(
            f"{path} shows almost no parallax: the camera only turns, or the scene is flat or far "
            "away. There is little depth to learn from it."
        )
    if recording.camera.source == "assumed":
        problems.append(
            f"The motion in {path} does not tell the focal length, as is usual on a road or in a "
            f"short clip, so a view of {ASSUMED_FOV:g} degrees is assumed. For true point clouds, "
            "and for metres from a height or a baseline, add ,fov=DEGREES or ,camera=FILE."
        )
    return problems
