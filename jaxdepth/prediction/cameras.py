"""The camera that turns an input's depth into points."""

import math
from pathlib import Path

from jaxdepth.data.camera_files import check_camera, read_camera
from jaxdepth.data.cameras import ASSUMED_FOV, Camera, field_of_view
from jaxdepth.data.samples import Size


class CameraChoice:
    """The user's word; else the model's camera for frames of this shape; else a guess."""

    def __init__(
        self, saved: dict[str, Camera], fov: str | None, file: Path | None, trusted: bool = False
    ) -> None:
        self._unchecked = None if trusted else file
        self._saved, self._matrix = saved, read_camera(file) if file else None
        self._fov = field_of_view(fov) if fov else None
        self.used: dict[str, None] = {}  # a description of each, in order

    def __call__(self, file: Path, size: Size) -> Camera:
        fitting = {
            Path(name).name: camera
            for name, camera in reversed(self._saved.items())
            if abs(math.log(camera.size[0] / camera.size[1] * size[1] / size[0])) < 0.03
        }
        if self._matrix is not None:
            camera = Camera(self._matrix, size, "given")
            if self._unchecked:
                check_camera(camera, self._unchecked, file, "--trust-camera")
        elif self._fov:
            camera = Camera.of_view(self._fov, size, "given")
        elif fitting:
            camera = fitting.get(file.name, [*fitting.values()][-1])
            camera = camera._replace(source=f"the model's, {camera.source}")
        else:
            camera = Camera.of_view(ASSUMED_FOV, size, "assumed: give --fov or --camera")
        self.used[str(camera)] = None
        return camera
