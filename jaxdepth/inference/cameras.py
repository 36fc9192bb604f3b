"""The camera of an input: its lens is undone before the network, and it turns depth into points."""

from pathlib import Path

from jaxdepth.formats.camera_files import camera_for, check_camera, exif_camera, read_calibration
from jaxdepth.formats.cameras import ASSUMED_FOV, Camera, field_of_view
from jaxdepth.formats.clips import is_video
from jaxdepth.formats.sizes import Size


class CameraChoice:
    """The user's word; else a photo's EXIF; else the model's camera of this shape; else a guess.

    A calibration of the model's, at the photo's very size, goes before the EXIF.
    """

    def __init__(
        self,
        saved: dict[str, Camera],
        fov: str | None,
        file: Path | None,
        trusted: bool = False,
        name: str = "",
    ) -> None:
        self._saved, self._file, self._trusted = saved, file, trusted
        self._calibration = read_calibration(file, name) if file else None
        self._fov = field_of_view(fov) if fov else None
        self.used: dict[str, Camera] = {}  # by a description of each, in order

    @property
    def may_distort(self) -> bool:
        given = self._calibration and (
            self._calibration.fisheye or any(self._calibration.distortion)
        )
        return bool(given) or any(camera.distorts for camera in self._saved.values())

    def __call__(self, file: Path, size: Size) -> Camera:
        if self._calibration and self._file:
            camera = camera_for(self._calibration, size, self._file, file)
            if not self._trusted:
                check_camera(camera, self._file, file, "--trust-camera")
        elif self._fov:
            camera = Camera.of_view(self._fov, size, "given")
        else:
            camera = self._known(file, size)
        self.used[str(camera)] = camera
        return camera

    def _known(self, file: Path, size: Size) -> Camera:
        fitting = {
            Path(k).name: each for k, each in reversed(self._saved.items()) if each.fits(size)
        }
        own = fitting.get(file.name, [*fitting.values()][-1]) if fitting else None
        calibrated = own and own.source == "given" and own.size == size
        if (
            not calibrated
            and file.is_file()
            and not is_video(file)
            and (exif := exif_camera(file, size))
        ):
            return exif
        if own:
            return own._replace(source=f"the model's, {own.source}")
        return Camera.of_view(ASSUMED_FOV, size, "assumed: give --fov or --camera")
