"""Import OpenCV on first use."""

from typing import Any

from jaxdepth.runtime.errors import InputError


def opencv() -> Any:
    """Return the `cv2` module, or raise an error that says how to repair its installation."""
    try:
        import cv2
    except ImportError as error:  # the `frost` extra brings the desktop build, which needs libGL
        raise InputError(
            f"OpenCV does not load ({error}). Run: pip uninstall -y opencv-python && pip install "
            "--force-reinstall opencv-python-headless"
        ) from error
    return cv2
