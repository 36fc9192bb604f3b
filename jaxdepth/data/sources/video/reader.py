"""A video, a folder of videos or a folder of frames, as a data set."""

import collections
import functools
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt8

from jaxdepth.data.contents import Contents
from jaxdepth.data.samples import Labelled, Remarks, Samples, Scoring, Triplet
from jaxdepth.data.sources.video.given_camera import given_camera
from jaxdepth.data.sources.video.options import METRES, Options, Preparation
from jaxdepth.data.sources.video.recording import Recording
from jaxdepth.data.sources.video.stills import stills_of
from jaxdepth.formats.cameras import ASSUMED_FOV, Camera, Capture
from jaxdepth.formats.clips import Clip
from jaxdepth.formats.discovery import find_clips
from jaxdepth.formats.images import read_image
from jaxdepth.formats.lens import lens_of
from jaxdepth.formats.sizes import Size
from jaxdepth.runtime.errors import InputError
from jaxdepth.sfm.keyframes import PARALLAX

_STORED = 640  # pixels along a cached frame's longer side, unless the network wants more


class NoMotion(InputError):
    """No clip gives an example."""


class Video:
    """A clip in which the camera never moves is left out, and all being so is an error."""

    scoring = Scoring(max_depth=80.0, align="median")

    def __init__(self, path: Path, clip: Clip | None = None, **options: Any) -> None:
        """`clip` is for a reader that has found the frames itself."""
        self._path, self._options, self._longest = path, Options(**options), _STORED
        self._clips, self._notes = ([clip], []) if clip else find_clips(path)
        self._wanted = Preparation()
        self._stills: list[Any] = []  # their sources, once they have been asked for
        self._recording = functools.cache(self._open)
        for name in ("speeds", "poses", "right", "depths"):
            if len(self._clips) > 1 and "{name}" not in options.get(name, "{name}"):
                raise InputError(
                    f"{path} has {len(self._clips)} clips, and each needs its own {name}. Put "
                    f"{{name}} in that path, which stands for a clip's name."
                )

    def prepare(self, wanted: Preparation) -> None:
        """Before the first examples are asked for."""
        self._wanted = wanted._replace(examples=-(-wanted.examples // len(self._clips)))
        self._recording.cache_clear()

    def frame_size(self) -> Size:
        return self._clips[0].measure()[0]

    def triplets(self, size: Size) -> Samples[Triplet]:
        self._longest = max(_STORED, *size)
        pairs = [(each, middle) for each in self._moving() for middle in each.footage.middles]
        return Samples(
            [f"{each.clip.name} frame {each.footage.numbers[middle]}" for each, middle in pairs],
            lambda index: pairs[index][0].example(pairs[index][1], size),
        )

    def stills(self, longest: int) -> Samples[UInt8[np.ndarray, "_ _ 3"]]:
        """Undistorted images of any sizes."""
        files: dict[str, Path] = {}
        cameras: list[Camera | None] = []
        for clip in self._clips:
            found = stills_of(
                clip, self._options.span(), max(_STORED, longest), self._wanted.examples
            )
            files |= found
            cameras += [given_camera(clip, self._options)[0] or self._wanted.camera] * len(found)
        if not (paths := list(files.values())):
            raise InputError(f"{self._path} has no frames in frames={self._options.frames}.")
        self._stills = [file for clip in self._clips for file in clip.pictures or [clip.path]]

        def read(index: int) -> UInt8[np.ndarray, "_ _ 3"]:
            image, camera = read_image(paths[index]), cameras[index]
            lens = lens_of(camera) if camera and camera.fits(image.shape[:2]) else None
            return lens.undistort(image) if lens else image

        return Samples(list(files), read)

    def capture(self, size: Size) -> Capture:
        metres = [name for name in METRES if getattr(self._options, name)]
        if self._options.poses and not all(each.travel for each in self._moving()):
            metres.remove("poses")
        return Capture({each.clip.name: each.camera for each in self._moving()}, tuple(metres))

    def remarks(self) -> Remarks:
        if self._stills:
            return Remarks(notes=self._notes)
        problems = [problem for each in self.recordings() for problem in _problems(each)]
        return Remarks(
            problems, [*self._notes, *(n for each in self.recordings() for n in each.notes)]
        )

    def contents(self) -> Contents:
        if self._stills:
            return {"images": self._stills}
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
        problems, notes, cameras = [], list(self._notes), []
        for clip in self._clips:
            try:
                each = self._recording(clip, _STORED)
            except InputError as error:
                problems.append(str(error))
                continue
            problems += _problems(each)
            notes += each.notes
            cameras.append(each.camera.numbers())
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
        return {**totals, "clips": clips, "cameras": cameras, "splits": {}, **remarks}

    def _open(self, clip: Clip, longest: int) -> Recording:
        return Recording(clip, self._options, longest, self._wanted)

    def recordings(self) -> list[Recording]:
        return [self._recording(clip, self._longest) for clip in self._clips]

    def _moving(self) -> list[Recording]:
        if not (moving := [each for each in self.recordings() if each.footage.middles]):
            raise NoMotion(_problems(self.recordings()[0])[0])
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
