"""`jaxdepth export`."""

from argparse import Namespace

from jaxdepth.cli.output import depth_unit
from jaxdepth.export.exporting import export


def run(arguments: Namespace) -> None:
    file, difference, predictor = export(
        arguments.model, arguments.format, arguments.out, arguments.overwrite
    )
    print(
        f"Wrote {file} ({file.stat().st_size / 1e6:.1f} MB). Run from that file, its depth is "
        f"within {difference:.1e} of the model's. Depth is {depth_unit(predictor.metric)}."
    )
