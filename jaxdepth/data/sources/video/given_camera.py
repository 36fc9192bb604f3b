"""The camera that a clip's options name."""

from jaxdepth.data.sources.video.options import Options
from jaxdepth.formats.calibrations import Calibration
from jaxdepth.formats.camera_files import camera_for, read_calibration, rectified
from jaxdepth.formats.cameras import Camera
from jaxdepth.formats.clips import Clip


def given_camera(clip: Clip, options: Options) -> tuple[Camera | None, Calibration | None]:
    """In the pixels of its frames, and as its file has it."""
    if not (file := options.file("camera", clip)):
        return None, None
    calibration = read_calibration(file, options.camera_id, clip.path)
    if options.rectified == "true":
        calibration = rectified(calibration)
    return camera_for(calibration, clip.measure()[0], file, clip.path), calibration
