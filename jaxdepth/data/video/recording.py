"""One clip with all that its user knows about it, as training examples."""

import math
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from jaxdepth.data.capture import ASSUMED_FOV, Camera
from jaxdepth.data.images import read_image, resize_image, resize_points
from jaxdepth.data.labels import resize_label
from jaxdepth.data.samples import Size, Triplet
from jaxdepth.data.video import logs
from jaxdepth.data.video.clips import Clip, find_clips, shrunk
from jaxdepth.data.video.footage import Footage, Request
from jaxdepth.data.video.options import Options
from jaxdepth.data.video.tracking import exists, view_size
from jaxdepth.errors import InputError

KNOWN_POINTS = 32  # of one frame, in one example


class Recording:
    """The small files are checked before the clip is decoded."""

    def __init__(self, clip: Clip, options: Options, longest: int) -> None:
        self.clip, self._options = clip, options
        self.size, _ = clip.measure()
        mask, camera, speeds, poses, right, depths = (
            options.file(name, clip)
            for name in ("mask", "camera", "speeds", "poses", "right", "depths")
        )
        self._mask = self._read_mask(mask, longest) if mask else None
        given = self._read_camera(camera) if camera else None
        self._known = self._read_known(depths) if depths else np.zeros((0, 4))
        speed_log = logs.read_speeds(speeds) if speeds else None
        self._positions = logs.read_positions(poses) if poses else None
        if speeds and clip.pictures and not options.fps:
            raise InputError(f"Frames have no times to match with {speeds}. Add fps=NUMBER.")

        self._anchors = np.unique(self._known[:, 0]).astype(int).tolist()
        self.footage = footage = Footage(
            Request(
                clip,
                min(longest, max(self.size)),
                options.span(),
                self._mask,
                self._find_right(right) if right else None,
                frozenset(self._anchors),
            )
        )
        self.camera = given or self._find_camera()
        count = len(footage.times)
        if speeds and speed_log is not None:
            self._positions = self._odometer(speeds, speed_log)
        if self._positions is not None:
            extra = len(self._positions) > count and not options.span()[1]
            if len(self._positions) < count or extra:
                raise InputError(
                    f"{poses} has {len(self._positions)} poses, and {clip.path} {count} frames. "
                    "Give one line for each frame."
                )
            if footage.middles and not np.ptp(self._positions[footage.numbers], axis=0).any():
                raise InputError(
                    f"By {speeds or poses} the camera stands still, yet its view moves."
                )
        if self._anchors and self._anchors[-1] >= count:
            raise InputError(
                f"{depths} names frame {self._anchors[-1]}, and the last one read is {count - 1}."
            )
        if right and footage.middles:
            self._check_rectified(right)

    def example(self, middle: int, size: Size) -> Triplet:
        """The keyframe at `middle`, between its neighbours."""
        footage, options = self.footage, self._options
        numbers = footage.numbers[middle - 1 : middle + 2]
        tracks = resize_points(footage.tracks[middle], footage.size, size)
        camera = self.camera.at(size)
        example: Triplet = {
            "frames": np.stack([resize_image(footage.image(n), size) for n in numbers]),
            "camera": camera,
            "tracks": tracks[:3],
        }
        if self._mask is not None:
            example["mask"] = resize_label(self._mask, size)
        if options.camera_height:
            example["camera_height"] = np.float32(options.number("camera_height"))
        if self._positions is not None:
            steps = np.diff(self._positions[numbers], axis=0)
            example["travel"] = np.linalg.norm(steps, axis=1).astype(np.float32)
        if options.baseline:
            disparity = np.nan_to_num(tracks[1, :, 0] - tracks[3, :, 0])
            depth = camera[0, 0] * options.number("baseline") / np.maximum(disparity, 1e-3)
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

    def _find_camera(self) -> Camera:
        if self._options.fov:
            return Camera.of_view(self._options.number("fov"), self.size, "given")
        if not (focal := self.footage.focal):
            return Camera.of_view(ASSUMED_FOV, self.size, "assumed")
        fov = math.degrees(2 * math.atan(max(self.footage.size) / 2 / focal))
        return Camera.of_view(fov, self.size, "learned")

    def _read_camera(self, file: Path) -> Camera:
        matrix = logs.read_camera(file)
        if np.any(np.abs(matrix[:2, 2] / self.size[::-1] - 0.5) > 0.15):
            raise InputError(
                f"{file} puts the image's centre at ({matrix[0, 2]:g}, {matrix[1, 2]:g}), and the "
                f"upright frames of {self.clip.path} are {self.size[1]} x {self.size[0]}. Give the "
                "matrix in the pixels of those frames, or give fov=DEGREES."
            )
        return Camera(matrix.astype(np.float32), self.size, "given")

    def _read_mask(self, file: Path, longest: int) -> Bool[np.ndarray, "vh vw"]:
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
        return resize_label(mask, view_size(shrunk(self.size, longest)))

    def _read_known(self, file: Path) -> Float[np.ndarray, "n 4"]:
        known = logs.read_known(file)
        if np.any(known[:, 1:3] >= self.size[::-1]):
            raise InputError(
                f"{file} has a pixel outside the frame, {self.size[1]} x {self.size[0]}."
            )
        return known

    def _find_right(self, path: Path) -> Clip:
        right, *others = find_clips(path)
        if others or right.measure()[0] != self.size:
            raise InputError(
                f"right={path} must be one clip, of the same size as {self.clip.path}."
            )
        return right

    def _odometer(self, file: Path, log: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "frames 1"]:
        """The metres covered by each frame's time."""
        from scipy.integrate import cumulative_trapezoid  # slow to import

        times, fps = self.footage.times, self._options.number("fps")
        times = np.arange(len(times)) / fps if fps else times
        first, last = times[self._options.span()[0]], times[-1]
        if log[0, 0] > first + 2 or log[-1, 0] < last - 2:
            raise InputError(
                f"{file} covers {log[0, 0]:g} to {log[-1, 0]:g} s, and the frames {first:g} to "
                f"{last:g} s. Give times in seconds from the start of the video."
            )
        return cumulative_trapezoid(np.interp(times, *log.T), times, initial=0)[:, None]

    def _check_rectified(self, right: Path) -> None:
        tracks = self.footage.tracks[self.footage.middles[:200]]
        across, down = (tracks[:, 1] - tracks[:, 3])[exists(tracks[:, 3])].T
        if not len(across) or np.median(np.abs(down)) > 1 or np.median(across) < 1:
            raise InputError(
                f"{right} is not the right half of a rectified stereo pair with {self.clip.path}: "
                "its points must lie on the same rows, further left. Are the two swapped?"
            )
