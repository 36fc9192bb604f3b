"""A KITTI raw folder as training triplets and labelled frames."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxdepth.data.contents import Contents
from jaxdepth.data.samples import Labelled, Remarks, Samples, Scoring, Triplet
from jaxdepth.data.sources.kitti.calibration import (
    LidarProjection,
    camera_in_imu,
    camera_matrix,
    check_scan,
    recorded_camera,
)
from jaxdepth.data.sources.kitti.improved import ImprovedLabels
from jaxdepth.data.sources.kitti.oxts import oxts_file, travel
from jaxdepth.data.sources.kitti.splits import Frame, read_split, split_file
from jaxdepth.data.survey import find_problems, summarise_labels
from jaxdepth.formats.cameras import Camera, Capture
from jaxdepth.formats.images import check_image, read_image, resize_image
from jaxdepth.formats.sizes import Size
from jaxdepth.formats.units import doubt_length, metres
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.locations import location

_SUFFIXES = (".png", ".jpg", ".jpeg")
_GARG_CROP = (0.40810811, 0.99189189, 0.03594771, 0.96405229)


class Kitti:
    """Reads `ROOT/DAY/DRIVE/image_0N/data`, as PNG or JPEG, at the recorded size or resized."""

    scoring = Scoring(max_depth=80.0, align="median", crop=_GARG_CROP)

    def __init__(
        self,
        root: Path,
        *,
        labels: str = "lidar",
        camera_height: str = "",
        oxts: Literal["true", "false"] = "false",
    ) -> None:
        if not any(root.glob("*/*/image_0[23]")):
            raise InputError(
                f"{root} is not a KITTI raw folder. It must be the one that holds the days, as in "
                f"{root / '2011_09_26/2011_09_26_drive_0001_sync/image_02/data'}."
            )
        self.root, self._improved = root, None
        self._height = metres("camera_height", camera_height)
        self._problems_found = doubt_length("camera_height", camera_height)
        self.oxts = oxts == "true"  # whether examples get their `travel`, if any drive has it
        self._notes: dict[str, str] = {}  # by split
        self._training: Contents = {}
        self._oxts_found = False
        if labels != "lidar":
            self._improved = ImprovedLabels(root if labels == "improved" else location(labels))
            self.scoring = dataclasses.replace(self.scoring, crop=(0, 1, 0, 1))
        self._files = functools.cache(self._list_files)
        self._camera = functools.cache(camera_matrix)
        self._camera_in_imu = functools.cache(camera_in_imu)
        self._projection = functools.cache(LidarProjection)
        self._check_image = functools.cache(check_image)

    def triplets(self, size: Size) -> Samples[Triplet]:
        frames = _checked(read_split(self.root, "train"), "train", self._check_triplet)
        shown = dict.fromkeys(self._image(frame, n) for frame in frames for n in (-1, 0, 1))
        cameras = [camera.matrix for camera in self._cameras().values()]
        self._training = {"images": [*shown], "camera": [*cameras]}
        if self.oxts:
            files = [oxts_file(self.root / frame.drive, frame.number) for frame in frames]
            if found := [file for file in files if file.is_file()]:
                self._oxts_found = True
                self._training["oxts"] = [*found]
            if 0 < len(found) < len(frames):
                self._notes["oxts"] = (
                    f"{len(frames) - len(found)} of {len(frames)} triplets have no oxts, "
                    "and teach no metres."
                )

        def read(index: int) -> Triplet:
            frame = frames[index]
            images = [resize_image(read_image(self._image(frame, n)), size) for n in (-1, 0, 1)]
            camera = self._camera(self.root / frame.day, frame.camera, size)
            example: Triplet = {"frames": np.stack(images), "camera": camera}
            if self._height:
                example["camera_height"] = np.float32(self._height)
            if self._oxts_found:
                place = self._camera_in_imu(self.root / frame.day, frame.camera)
                example["travel"] = travel(self.root / frame.drive, frame.number, place)
            return example

        return Samples([frame.name for frame in frames], read)

    def frame_size(self) -> Size:
        return next(iter(self._cameras().values())).size

    def capture(self, size: Size) -> Capture:
        told = {"camera_height": self._height, "oxts": self._oxts_found}
        return Capture(self._cameras(), tuple(name for name, given in told.items() if given))

    def labelled(self, split: str) -> Samples[Labelled]:
        frames = _checked(self._with_labels(split), split, self._check_labelled)
        if split == "train":
            label = self._improved.file if self._improved else self._scan
            self._training = {
                "images": [self._image(frame) for frame in frames],
                "labels": [*filter(None, map(label, frames))],
            }
        return Samples([frame.name for frame in frames], lambda i: self._read_labelled(frames[i]))

    def remarks(self) -> Remarks:
        return Remarks(self._problems_found, list(self._notes.values()))

    def contents(self) -> Contents:
        return self._training

    def has_labels(self, split: str) -> bool:
        frames = read_split(self.root, split) if split_file(self.root, split).is_file() else []
        if self._improved:
            return any(map(self._improved.file, frames))
        return any(self._scan(frame).exists() for frame in frames)

    def inspect(self) -> dict[str, Any]:
        folders = list(self.root.glob("*/*/image_0[23]/data"))
        splits: dict[str, dict[str, Any]] = {}
        problems = list(self._problems_found)
        for split in ("train", "val", "test"):
            as_triplets = split == "train" and not self._improved
            try:
                frames = read_split(self.root, split) if as_triplets else self._with_labels(split)
            except InputError as error:
                problems.append(str(error))
                continue
            if as_triplets:
                found = find_problems(frames, self._check_triplet)
                splits[split] = {"listed": len(frames), "usable": len(frames) - len(found)}
            else:
                splits[split], found = summarise_labels(
                    frames,
                    self._check_labelled,
                    self._read_labelled,
                    self.scoring,
                    f"the '{split}' split",
                )
            problems += dict.fromkeys(found)
        return {
            "frames": sum(len(self._files(folder)) for folder in folders),
            "examples": splits.get("train", {}).get("usable", 0),
            "drives": len({folder.parent.parent for folder in folders}),
            "splits": splits,
            "problems": list(dict.fromkeys(problems)),
            "notes": list(self._notes.values()),
        }

    def _cameras(self) -> dict[str, Camera]:
        used = sorted({(frame.day, frame.camera) for frame in read_split(self.root, "train")})
        return {f"{day}/image_0{n}": recorded_camera(self.root / day, n) for day, n in used}

    def _with_labels(self, split: str) -> list[Frame]:
        """The split, less the frames for which KITTI publishes no improved label."""
        frames = listed = read_split(self.root, split)
        if self._improved and not (frames := list(filter(self._improved.file, listed))):
            raise InputError(f"No frame of the '{split}' split has an improved label.")
        if missing := len(listed) - len(frames):
            self._notes[split] = (
                f"Left out {missing} '{split}' frames: they have no improved label."
            )
        return frames

    def _read_labelled(self, frame: Frame) -> Labelled:
        if self._improved:
            depth = self._improved.read(frame)
        else:
            depth = self._projection(self.root / frame.day, frame.camera)(self._scan(frame))
        return Labelled(read_image(self._image(frame)), depth)

    def _check_triplet(self, frame: Frame) -> None:
        if frame.number == 0:
            raise InputError(
                f"{frame.origin}: frame 0 has no previous frame to train with. Remove the line."
            )
        self._camera(self.root / frame.day, frame.camera, (1, 1))
        for offset in (0, -1, 1):
            self._check_image(self._image(frame, offset))

    def _check_labelled(self, frame: Frame) -> None:
        self._check_image(self._image(frame))
        if self._improved:
            self._check_image(self._improved.file(frame))
        else:
            self._projection(self.root / frame.day, frame.camera)
            check_scan(self._scan(frame))

    @staticmethod
    def _list_files(folder: Path) -> dict[str, str]:
        """File names by stem. Where a frame has both, the lossless PNG sorts last and wins."""
        files = sorted(folder.glob("[0-9]*"), key=lambda file: file.name.lower())
        return {file.stem: file.name for file in files if file.suffix.lower() in _SUFFIXES}

    def _image(self, frame: Frame, offset: int = 0) -> Path:
        folder = self.root / frame.drive / f"image_0{frame.camera}" / "data"
        stem = f"{frame.number + offset:010d}"
        if stem not in self._files(folder):
            role = {-1: "previous frame", 0: "frame", 1: "next frame"}[offset]
            raise InputError(
                f"{frame.origin}: the {role} {folder / stem}.png (or .jpg) is missing. "
                "Restore the file, or remove the line."
            )
        return folder / self._files(folder)[stem]

    def _scan(self, frame: Frame) -> Path:
        return self.root / frame.drive / "velodyne_points" / "data" / f"{frame.number:010d}.bin"


def _checked(frames: list[Frame], split: str, check: Callable[[Frame], None]) -> list[Frame]:
    if problems := find_problems(frames, check):
        raise InputError(
            f"{problems[0]}\n{len(problems)} of the {len(frames)} lines of the '{split}' split "
            "cannot be used. `jaxdepth inspect` lists every problem."
        )
    return frames
