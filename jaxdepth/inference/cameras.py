"""Choosing the camera of an input file, to undo its lens and to turn its depth into points."""

from collections.abc import Mapping
from pathlib import Path

from jaxdepth.formats.camera_files import camera_for, check_camera, exif_camera, read_calibration
from jaxdepth.formats.cameras import ASSUMED_FOV, Camera, field_of_view
from jaxdepth.formats.clips import is_video
from jaxdepth.formats.sizes import Size


class CameraChoice:
    """Choose a camera for each input file. Call it with the file and the size of its images.

    It takes the first of these that exists:

    1. the user's calibration file or field of view;
    2. a calibration that the model stores, if it is for exactly this size;
    3. the photo's EXIF;
    4. a camera that the model stores, if it has this shape;
    5. an assumed field of view.

    Args:
        saved: the model's cameras, by the name of their clip.
        fov: the user's field of view, in degrees across the longer side.
        file: the user's calibration.
        trusted: accept that calibration even if it looks wrong.
        name: which camera to take, if the file has several.

    Attributes:
        used: every camera that has been chosen, in order, by its description.
    """

    def __init__(
        self,
        saved: Mapping[str, Camera],
        fov: str | None,
        file: Path | None,
        trusted: bool = False,
        name: str = "",
    ) -> None:
        self._saved = saved
        self._file = file
        self._trusted = trusted
        self._calibration = read_calibration(file, name) if file else None
        self._fov = field_of_view(fov) if fov else None
        self.used: dict[str, Camera] = {}

    @property
    def may_distort(self) -> bool:
        """Whether any camera that it might choose has a lens to undo."""
        if self._calibration and (self._calibration.fisheye or any(self._calibration.distortion)):
            return True
        return any(camera.distorts for camera in self._saved.values())

    def __call__(self, file: Path, size: Size) -> Camera:
        if self._calibration and self._file:
            camera = camera_for(self._calibration, size, self._file, file)
            if not self._trusted:
                check_camera(camera, self._file, file, "--trust-camera")
        elif self._fov:
            camera = Camera.of_view(self._fov, size, "given")
        else:
            camera = self._default(file, size)
        self.used[str(camera)] = camera
        return camera

    def _default(self, file: Path, size: Size) -> Camera:
        """Choose a camera when the user has given none."""
        saved = self._saved_camera(file, size)
        is_calibrated = saved is not None and saved.source == "given" and saved.size == size
        if not is_calibrated and file.is_file() and not is_video(file):
            from_exif = exif_camera(file, size)
            if from_exif:
                return from_exif
        if saved:
            return saved._replace(source=f"the model's, {saved.source}")
        return Camera.of_view(ASSUMED_FOV, size, "assumed: give --fov or --camera")

    def _saved_camera(self, file: Path, size: Size) -> Camera | None:
        """Return the model's camera for a clip of this name, or else its first of this shape."""
        fitting = {clip: camera for clip, camera in self._saved.items() if camera.fits(size)}
        for clip, camera in fitting.items():
            if Path(clip).name == file.name:
                return camera
        return next(iter(fitting.values()), None)
