"""`jaxdepth export`."""

import math
import re
from argparse import Namespace

from jaxdepth.cli.output import DEPTH_UNITS
from jaxdepth.formats.images import MAX_PIXELS
from jaxdepth.formats.lens import pinhole_of
from jaxdepth.formats.sizes import Size
from jaxdepth.inference.export.exporting import Form, export
from jaxdepth.inference.export.graph import graph_size
from jaxdepth.runtime.errors import InputError


def run(arguments: Namespace) -> None:
    if not 0 <= arguments.tolerance < math.inf:
        raise InputError("--tolerance is a share of the depth, such as 0.1.")
    size = _size(arguments.size) if arguments.size else None
    form = Form(
        size, arguments.precision, arguments.data or "", arguments.confidence, arguments.tolerance
    )
    file, found, model = export(
        arguments.model, arguments.format, arguments.out, arguments.overwrite, form
    )
    print(
        f"Wrote {file} ({file.stat().st_size / 1e6:.1f} MB). Run from that file, its depth is "
        f"within {found.worst:.1e} of the model's, and {found.mean:.1e} on average. An image of "
        f"{found.size[0]} x {found.size[1]} takes {1000 * found.seconds:.1f} ms here. Depth is "
        f"{DEPTH_UNITS[model.kind]}."
    )
    if model.keep_shape and arguments.format in ("onnx", "stablehlo") and not size:
        height, width = graph_size(model)
        print(f"Unlike `predict`, the graph stretches an image of any shape to {width} x {height}.")
    for name, camera in model.cameras.items():
        if camera.distorts and arguments.format != "safetensors":
            matrix = pinhole_of(camera).to_json()["matrix"]
            print(f"It takes undistorted images. For {name}, their camera matrix is {matrix}.")


def _size(text: str) -> Size:
    match = re.fullmatch(r"([1-9]\d{0,5})[xX]([1-9]\d{0,5})", text)
    if not match or int(match[1]) * int(match[2]) > MAX_PIXELS:
        raise InputError(f"--size is HEIGHTxWIDTH, such as 480x640, not '{text}'.")
    return int(match[1]), int(match[2])
