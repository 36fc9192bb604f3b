"""`jaxdepth export`."""

from argparse import Namespace

from jaxdepth.cli.output import DEPTH_UNITS
from jaxdepth.export.exporting import export
from jaxdepth.export.graph import graph_size


def run(arguments: Namespace) -> None:
    file, difference, model = export(
        arguments.model, arguments.format, arguments.out, arguments.overwrite
    )
    print(
        f"Wrote {file} ({file.stat().st_size / 1e6:.1f} MB). Run from that file, its depth is "
        f"within {difference:.1e} of the model's. Depth is {DEPTH_UNITS[model.kind]}."
    )
    if model.keep_shape and arguments.format in ("onnx", "stablehlo"):
        height, width = graph_size(model)
        print(f"Unlike `predict`, the graph stretches an image of any shape to {width} x {height}.")
