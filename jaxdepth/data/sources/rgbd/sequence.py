"""One RGB-D recording, which gives labels, neighbours and poses together."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxdepth.data.contents import Contents
from jaxdepth.data.samples import Labelled, NoVideo, Remarks, Samples, Scoring, Triplet
from jaxdepth.data.sources.rgbd.collection import ALL, Collection, Entry, entry_name, pair
from jaxdepth.data.sources.rgbd.layouts import Layout
from jaxdepth.data.sources.video.given_camera import given_camera
from jaxdepth.data.sources.video.options import Options, Preparation
from jaxdepth.data.sources.video.reader import NoMotion, Video
from jaxdepth.formats.camera_files import check_camera
from jaxdepth.formats.cameras import Camera, Capture
from jaxdepth.formats.clips import Clip
from jaxdepth.formats.lens import Lens, lens_of
from jaxdepth.formats.sizes import Size
from jaxdepth.runtime.errors import InputError


class RgbdSequence(Collection):
    """`options` are those of video. By default, the camera and the poses are the layout's."""

    def __init__(
        self,
        root: Path,
        layout: Layout,
        decode: Callable[[Path], Float[np.ndarray, "h w"]],
        scoring: Scoring,
        options: dict[str, Any],
        notes: Sequence[str] = (),
        **rest: Any,
    ) -> None:
        if not layout.images:
            raise InputError(f"{root} holds no frames.")
        options = {name: text for name, text in options.items() if text}
        self._found_poses = "poses" not in options
        if layout.camera and "fov" not in options:
            options.setdefault("camera", str(layout.camera))
        if layout.poses:
            options.setdefault("poses", str(layout.poses))
        self._clip = Clip(root.name, layout.images[0].parent, layout.images, layout.times)
        self._options, checked = options, Options(**options)
        self.video, self._has_triplets, self._is_earlier = (
            Video(root, self._clip, **options),
            False,
            False,
        )
        self.camera = self._read_camera(checked)
        lens = lens_of(self.camera) if self.camera else None
        chosen = [*zip(layout.images, layout.labels, strict=True)][slice(*checked.span())]
        if not chosen:
            raise InputError(
                f"{root} has {len(layout.images)} frames, so none in {checked.frames}."
            )
        entries = [pair(root, image, label, decode) for image, label in chosen if label]
        notes = list(notes)
        if entries and (unlabelled := len(chosen) - len(entries)):
            notes.append(
                f"Left out {unlabelled} images of {root} from the labels: they have no depth."
            )
        splits = {ALL: [_undistorted(each, lens) for each in entries] if lens else entries}
        super().__init__(root, splits, scoring, layout="", notes=notes, **rest)

    def prepare(self, wanted: Preparation) -> None:
        self._is_earlier = wanted.tracker == "numpy"  # such a run took it for single images
        if self._found_poses and not wanted.metres:
            unposed = {
                k: v
                for k, v in self._options.items()
                if k not in ("poses", "poses_as", "start", "unit")
            }
            self.video = Video(self.root, self._clip, **unposed)
        self.video.prepare(wanted)

    def frame_size(self) -> Size:
        return self.video.frame_size()

    def triplets(self, size: Size) -> Samples[Triplet]:
        """Each has the name of its middle frame's label."""
        if self._is_earlier:
            return super().triplets(size)
        try:
            found = self.video.triplets(size)
        except NoMotion as error:
            raise NoVideo(str(error)) from None
        self._has_triplets = True
        files = [self._clip.pictures[int(name.rpartition(" ")[2])] for name in found.names]
        return Samples([entry_name(self.root, file) for file in files], found.read)

    def capture(self, size: Size) -> Capture:
        if self._has_triplets:
            return self.video.capture(size)
        return Capture({self.root.name: self.camera} if self.camera else {})

    def remarks(self) -> Remarks:
        own = super().remarks()
        return own.joined(self.video.remarks()) if self._has_triplets else own

    def contents(self) -> Contents:
        labels = super().contents() if "train" in self._asked else {}
        return labels | (self.video.contents() if self._has_triplets else {})

    def inspect(self) -> dict[str, Any]:
        """What stops only training on its motion is a note, unless poses or a camera were given."""
        labels, motion = super().inspect(), self.video.inspect()
        doubts = "problems" if {"poses", "camera"} & self._options.keys() else "notes"
        labels[doubts] += motion["problems"]
        labels["notes"] += motion["notes"]
        counts = {name: labels[name] or motion[name] for name in ("frames", "examples")}
        return motion | labels | counts

    def _read_camera(self, options: Options) -> Camera | None:
        camera, file = given_camera(self._clip, options)[0], options.file("camera", self._clip)
        if camera and file and options.trust_camera != "true":
            check_camera(camera, file, self._clip.path, "trust_camera=true")
        return camera


def _undistorted(entry: Entry, lens: Lens) -> Entry:
    def read() -> Labelled:
        frame = entry.read()
        return Labelled(lens.undistort(frame.image), lens.undistort_label(frame.depth))

    return entry._replace(read=read)
