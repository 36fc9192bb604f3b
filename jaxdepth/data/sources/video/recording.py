"""One clip with all that its user knows about it, as training examples."""

import math
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from jaxdepth.data.contents import Contents
from jaxdepth.data.samples import Triplet
from jaxdepth.data.sources.video.given_camera import given_camera
from jaxdepth.data.sources.video.options import Options, Preparation
from jaxdepth.formats.calibrations import Calibration
from jaxdepth.formats.camera_files import check_camera
from jaxdepth.formats.cameras import ASSUMED_FOV, Camera
from jaxdepth.formats.clips import Clip, shrunk
from jaxdepth.formats.discovery import find_clips
from jaxdepth.formats.images import read_image, resize_image, resize_points
from jaxdepth.formats.labels import resize_nearest
from jaxdepth.formats.lens import lens_of
from jaxdepth.formats.pose_files import PoseLog, read_poses
from jaxdepth.formats.pose_matching import poses_of_frames
from jaxdepth.formats.poses import Poses, inverted
from jaxdepth.formats.sizes import Size
from jaxdepth.formats.speeds import SpeedLog
from jaxdepth.formats.text import Column, read_table
from jaxdepth.formats.units import UNITS, doubt_length, metres, metres_per_step
from jaxdepth.runtime.errors import InputError
from jaxdepth.sfm import travel
from jaxdepth.sfm.flow_cache import cached_flow_label
from jaxdepth.sfm.footage import Footage
from jaxdepth.sfm.stretch import Request
from jaxdepth.sfm.tracking import exists, view_size

KNOWN_POINTS = 32  # of one frame, in one example
_KNOWN_COLUMNS: dict[str, Column] = {
    "frame": (("frame",), {}),
    "x": (("x",), {"px": 1}),
    "y": (("y",), {"px": 1}),
    "depth": (("depth",), UNITS),
}


class Recording:
    """The small files are checked before the clip is decoded, and then against its pictures.

    Attributes:
        problems: what is likely to be wrong.
        notes: what was left out, and why.
        contents: all that its examples are made from.
        camera: with its lens, if that distorts. `pinhole` is the camera of the examples.
        poses: of every frame, in our camera's axes, if they are given.
    """

    def __init__(self, clip: Clip, options: Options, longest: int, wanted: Preparation) -> None:
        self.clip, self._options, self._flow = clip, options, wanted.flow
        self.problems: list[str] = []
        self.notes: list[str] = []
        self.contents: Contents = {"images": [*(clip.pictures or [clip.path])]}
        self.first = options.span()[0]
        self.size, self._count = clip.measure()
        mask, camera, speeds, poses, right, depths = (
            options.file(name, clip)
            for name in ("mask", "camera", "speeds", "poses", "right", "depths")
        )
        given, calibration = given_camera(clip, options)
        if wanted.camera and wanted.camera.fits(self.size) and not (given or options.fov):
            given = wanted.camera._replace(matrix=wanted.camera.at(self.size), size=self.size)
        if given and given.distorts:
            if right:
                raise InputError(
                    f"{camera} distorts, and stereo needs rectified frames. If they are, add "
                    "rectified=true."
                )
            self.clip = clip = clip._replace(lens=lens_of(given))
        self.mask = self._read_mask(mask, longest)
        self._known = self._read_known(depths) if depths else np.zeros((0, 4))
        speed_log = SpeedLog(speeds) if speeds else None
        pose_log = read_poses(poses) if poses else None
        if speeds and clip.pictures and not options.fps:
            raise InputError(f"Frames have no times to match with {speeds}. Add fps=NUMBER.")

        self._anchors = np.unique(self._known[:, 0]).astype(int).tolist()
        self.footage = footage = Footage(
            Request(
                clip,
                min(longest, max(self.size)),
                options.span(),
                self.mask,
                self._find_right(right) if right else None,
                frozenset(self._anchors),
                wanted.tracker,
            ),
            wanted.examples,
        )
        count, fps = len(footage.times), options.number("fps")
        self.times = np.arange(count) / fps if fps else footage.times
        self.camera = self._find_camera(given, camera)
        self.pinhole = clip.lens.pinhole if clip.lens else self.camera
        self.poses: Poses | None = None
        if footage.read_share < 1:
            self.notes.append(
                f"{len(footage.middles)} examples come from {footage.read_share:.0%} of "
                f"{clip.path}, in stretches spread over it. data.video_examples=0 reads it all."
            )
        self.travel: travel.Travel | None = None
        if speed_log:
            self._follow_speeds(speed_log)
        if poses and pose_log is not None:
            self._follow_poses(pose_log, poses, calibration)
        if self._anchors and self._anchors[-1] >= count:
            raise InputError(
                f"{depths} names frame {self._anchors[-1]}, and the last one read is {count - 1}."
            )
        if right and footage.middles:
            self._check_rectified(right)
        for name in ("camera_height", "baseline"):
            self.problems += doubt_length(name, getattr(options, name))

    def example(self, middle: int, size: Size) -> Triplet:
        """The keyframe at `middle`, between its neighbours."""
        footage, options = self.footage, self._options
        numbers = footage.numbers[middle - 1 : middle + 2]
        tracks = resize_points(footage.tracks([middle])[0], footage.size, size)
        camera = self.pinhole.at(size)
        example: Triplet = {
            "frames": np.stack([resize_image(footage.image(n), size) for n in numbers]),
            "camera": camera,
            "tracks": tracks[:3],
        }
        if self.mask is not None:
            example["mask"] = resize_nearest(self.mask, size)
        if self._flow:
            label, posed = cached_flow_label(
                *footage.stretch_at(middle), self.pinhole.at(footage.size), self.mask, self.poses
            )
            half = (size[0] // 2, size[1] // 2)
            example["flow_depth"], example["flow_error"] = (resize_nearest(x, half) for x in label)
            if self.poses is not None and self.travel:
                example["flow_in_metres"] = np.bool_(posed)
        if options.camera_height:
            example["camera_height"] = np.float32(metres("camera_height", options.camera_height))
        if self.travel:
            example["travel"] = self.travel.around(numbers)
        if options.baseline:
            disparity = np.nan_to_num(tracks[1, :, 0] - tracks[3, :, 0])
            baseline = metres("baseline", options.baseline)
            depth = camera[0, 0] * baseline / np.maximum(disparity, 1e-3)
            example["stereo_depth"] = depth * (disparity > size[1] / footage.size[1])
        if self._anchors:
            # The examples take turns with the known frames, and with the points of a crowded one.
            turn, place = divmod(middle, len(self._anchors))
            rows = self._known[self._known[:, 0] == self._anchors[place]]
            rows = np.resize(np.roll(rows, turn * KNOWN_POINTS, axis=0), (KNOWN_POINTS, 4))
            points = resize_points(rows[:, 1:3], self.size, size)
            example["known"] = np.column_stack([points, rows[:, 3]]).astype(np.float32)
            example["known_image"] = resize_image(footage.image(self._anchors[place]), size)
        return example

    def _find_camera(self, given: Camera | None, file: Path | None) -> Camera:
        options, learned = self._options, None
        if focal := self.footage.focal:
            fov = math.degrees(2 * math.atan(max(self.footage.size) / 2 / focal))
            learned = Camera.of_view(fov, self.size, "learned")
        if given:
            camera = given
        elif options.fov:
            camera = Camera.of_view(options.number("fov"), self.size, "given")
        else:
            return learned or Camera.of_view(ASSUMED_FOV, self.size, "assumed")
        self.contents["camera"] = [camera.matrix]
        if camera.distorts:
            self.contents["camera"].append(np.array([*camera.distortion, camera.fisheye]))
        if options.trust_camera == "true":
            return camera
        says = f" The motion in {self.clip.path} says {learned}." if learned else ""
        try:
            if file:
                check_camera(camera, file, self.clip.path, "trust_camera=true")
        except InputError as error:
            raise InputError(f"{error}{says}") from None
        pinhole = self.clip.lens.pinhole if self.clip.lens else camera
        if learned and not 0.7 < pinhole.matrix[0, 0] / learned.matrix[0, 0] < 1 / 0.7:
            self.problems.append(
                f"The camera has {camera}.{says} Is it for frames of another size, or in another "
                "unit? If it is right, add trust_camera=true."
            )
        return camera

    def _follow_speeds(self, log: SpeedLog) -> None:
        first, last = self.times[self._options.span()[0]], self.times[-1]
        # With frames=, only the header tells how long the whole clip is.
        whole = self._count or (math.inf if self._options.span()[1] else 1)
        self.problems += log.check_fit(first, last, last * max(whole / len(self.times), 1))
        if log.blank:
            self.notes.append(f"{log.blank} rows of {log.file} have no speed.")
        self.contents["speeds"] = [log.odometer(self.times)]
        fix = "" if "speed" in log.stated else "in the header, as speed_kmh or speed_mps"
        self._follow(travel.from_speeds(log, self.times), log.file, fix)

    def _follow_poses(self, log: PoseLog, file: Path, calibration: Calibration | None) -> None:
        options, count = self._options, len(self.times)
        if options.poses_as == "world_to_camera":
            log = log._replace(poses=inverted(log.poses))
        whole = self._count if options.span()[1] else count
        start = float(options.start) if options.start else None
        poses = poses_of_frames(log, file, self.clip, self.times, whole, start)
        poses[:, :3, 3] *= metres_per_step(options.unit or "m")
        if log.of_body and options.poses_as != "positions":
            if calibration is None or calibration.body_from_camera is None:
                raise InputError(
                    f"{file} holds the body's poses. Give camera=sensor.yaml, whose T_BS places "
                    "the camera on it, or add poses_as=positions."
                )
            poses = poses @ calibration.body_from_camera
        self.contents["poses"] = [poses[:, :3, 3].copy()]
        if log.has_scale or options.unit:
            fix = "" if options.unit else "after the path, as unit=mm or unit=m"
            self._follow(travel.from_poses(poses), file, fix)
        else:
            self.notes.append(
                f"The poses in {file} have no true scale, so they give no metres. If they have "
                "one, state it: unit=m."
            )
        if options.poses_as != "positions":
            seen = (options.poses_as, self.footage, self.pinhole)
            self.poses, problems = travel.check_poses(poses, file, *seen)
            self.problems += problems

    def _follow(self, path: travel.Travel, file: Path, fix: str) -> None:
        """`fix` says where to state the unit, unless it is stated."""
        self.travel, footage = path, self.footage
        trios = [footage.numbers[middle - 1 : middle + 2] for middle in footage.middles]
        if trios and not any(path.around(trio).any() for trio in trios):
            raise InputError(f"By {file} the camera stands still or is lost, yet its view moves.")
        if lost := int(path.unknown[self._options.span()[0] : len(self.times)].sum()):
            blind = sum(bool(path.unknown[trio].any()) for trio in trios)
            self.notes.append(
                f"{file} is lost, or has a gap, at {lost} of the frames. The {blind} examples "
                "there teach shape, but no metres."
            )
        if fix and not travel.is_plausible(speed := path.moving_speed(self.times, trios)):
            self.problems.append(
                f"By {file} the camera moves at {speed:.3g} m/s. Is it in another unit? State the "
                f"unit {fix}."
            )

    def _read_mask(self, file: Path | None, longest: int) -> Bool[np.ndarray, "vh vw"] | None:
        """It also hides what the lens does not see."""
        size, lens = view_size(shrunk(self.size, longest)), self.clip.lens
        mask = resize_nearest(self._painted_mask(file), size) if file else None
        return lens.undistort_label(np.ones(size, bool) if mask is None else mask) if lens else mask

    def _painted_mask(self, file: Path) -> Bool[np.ndarray, "h w"]:
        mask = read_image(file).max(axis=-1) > 127
        if abs(math.log(mask.shape[1] / mask.shape[0] * self.size[0] / self.size[1])) > 0.02:
            raise InputError(
                f"The mask {file} is {mask.shape[1]} x {mask.shape[0]}, and the upright frames of "
                f"{self.clip.path} are {self.size[1]} x {self.size[0]}. Give it their shape."
            )
        if mask.mean() < 0.3:
            raise InputError(
                f"The mask {file} hides {1 - mask.mean():.0%} of the frame. Paint what to ignore "
                "black, and the rest white."
            )
        self.contents["mask"] = [mask]
        return mask

    def _read_known(self, file: Path) -> Float[np.ndarray, "n 4"]:
        """Frame, column, row, and depth in metres."""
        known, stated = read_table(file, _KNOWN_COLUMNS, optional=["depth"])
        if blank := int(np.isnan(known[:, 3]).sum()):
            self.notes.append(f"{blank} rows of {file} have no depth.")
        known = known[~np.isnan(known[:, 3])]
        if not len(known) or np.any(known < 0) or np.any(known[:, 0] % 1) or not known[:, 3].all():
            raise InputError(
                f"{file} needs whole frame numbers from 0, pixels, and depths above 0."
            )
        if "depth" not in stated:
            known[:, 3] *= metres_per_step(self._options.unit or "m")
            if (median := np.median(known[:, 3])) > 400 and not self._options.unit:
                raise InputError(
                    f"The median depth in {file} is {median:g}. Are these millimetres? State the "
                    "unit in the header, as depth_mm or depth_m."
                )
        if np.any(known[:, 1:3] >= self.size[::-1]):
            raise InputError(
                f"{file} has a pixel outside the frame, {self.size[1]} x {self.size[0]}."
            )
        self.contents["depths"] = [known.copy()]
        if self.clip.lens:
            known[:, 1:3] = self.clip.lens.undistort_points(known[:, 1:3])
            if not np.all((known[:, 1:3] >= 0) & (known[:, 1:3] < self.size[::-1])):
                raise InputError(f"{file} has a pixel on the rim of the lens, which is cut off.")
        return known

    def _find_right(self, path: Path) -> Clip:
        right, *others = find_clips(path)[0]
        if others or right.measure()[0] != self.size:
            raise InputError(
                f"right={path} must be one clip, of the same size as {self.clip.path}."
            )
        self.contents["right"] = [*(right.pictures or [right.path])]
        return right

    def _check_rectified(self, right: Path) -> None:
        tracks = self.footage.tracks(self.footage.middles[:200])
        across, down = (tracks[:, 1] - tracks[:, 3])[exists(tracks[:, 3])].T
        if not len(across) or np.median(np.abs(down)) > 1 or np.median(across) < 1:
            raise InputError(
                f"{right} is not the right half of a rectified stereo pair with {self.clip.path}: "
                "its points must lie on the same rows, further left. Are the two swapped?"
            )
