"""Rendered walks with known cameras, written as phones and dash cameras write video."""

import functools
from fractions import Fraction

import av
import numpy as np
from scipy.spatial.transform import Rotation

from jaxdepth.data.sources.scene import Scene, render
from jaxdepth.formats.cameras import Camera

SIZE = (128, 192)
FOV = 65
STEP = 0.25  # metres a frame
CAMERA = Camera.of_view(FOV, SIZE, "given").matrix
# Solid boxes, each as two opposite corners: a floor, three walls and two pieces of furniture.
ROOM = [
    [(-99, 1.5, -99), (99, 99, 99)],
    [(-99, -99, -99), (-3.5, 99, 99)],
    [(4, -99, -99), (99, 99, 99)],
    [(-99, -99, 11), (99, 99, 99)],
    [(-2.2, 0.2, 7), (-1, 1.5, 8)],
    [(1.5, -1, 6.5), (2.2, 1.5, 7.2)],
]


def pose(n, step=STEP):
    """Return `world_from_camera` at frame `n` of a walk on which the camera looks about."""
    matrix = np.eye(4)
    angles = (-0.2 + 0.06 * np.sin(n), 0.2 * np.sin(n / 2), 0.04 * np.cos(n))
    matrix[:3, :3] = Rotation.from_rotvec(angles).as_matrix()
    matrix[:3, 3] = np.array([0.6, 0, 0.8]) * step * n + (-1.5, 0, 0)
    return matrix


@functools.cache
def shot(n, step=STEP, right=0.0):
    """Return the image and the depth of frame `n`, seen from `right` metres beside the path."""
    colours = np.random.default_rng(0).uniform(0.4, 0.7, (len(ROOM), 3))
    beside = pose(n, step).copy()
    beside[:3, 3] += right * beside[:3, 0]
    return render(Scene(np.array(ROOM, "f4"), colours.astype("f4")), CAMERA, beside, SIZE)


def walk(count=8, **options):
    """Return the first images of the walk."""
    return [shot(n, **options)[0] for n in range(count)]


def write_video(file, images, *, times=None, turn=0, pixels="yuv444p", codec="h264", **tags):
    """Write a video whose stored frames a player must turn by `turn` degrees, anticlockwise."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(file), "w") as container:
        stream = container.add_stream(codec, 10, {"crf": "8", "x265-params": "log-level=none"})
        stored = [np.ascontiguousarray(np.rot90(image, -turn // 90)) for image in images]
        stream.height, stream.width, _ = stored[0].shape
        stream.pix_fmt = pixels
        stream.codec_context.time_base = Fraction(1, 1000)
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        if turn:
            stream.set_display_rotation(turn)
        for n, image in enumerate(stored):
            frame = av.VideoFrame.from_ndarray(image, "rgb24").reformat(
                format=pixels,
                dst_colorspace=tags.get("colorspace"),
                dst_color_range=tags.get("color_range", 1),
            )
            frame.pts = round(1000 * times[n]) if times else 100 * n
            frame.time_base = Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return file
