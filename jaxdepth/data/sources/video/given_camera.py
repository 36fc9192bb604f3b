"""The camera that a clip's options name."""

from jaxdepth.data.calibrations import Calibration
from jaxdepth.data.camera_files import camera_for, read_calibration, rectified
from jaxdepth.data.cameras import Camera
from jaxdepth.data.sources.video.clips import Clip
from jaxdepth.data.sources.video.options import Options


def given_camera(clip: Clip, options: Options) -> tuple[Camera | None, Calibration | None]:
    """In the pixels of its frames, and as its file has it."""
    if not (file := options.file("camera", clip)):
        return None, None
    calibration = read_calibration(file, options.camera_id, clip.path)
    if options.rectified == "true":
        calibration = rectified(calibration)
    return camera_for(calibration, clip.measure()[0], file, clip.path), calibration
