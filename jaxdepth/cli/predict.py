"""`jaxdepth predict`."""

from argparse import Namespace

import jaxdepth
from jaxdepth.errors import InputError
from jaxdepth.evaluation.files import plan_outputs, write_predictions
from jaxdepth.report.features import NAMES, FeaturePainter
from jaxdepth.stored import find_model


def run(arguments: Namespace) -> None:
    stems = plan_outputs(arguments.inputs, arguments.out, NAMES if arguments.features else ())
    model = find_model(arguments.model)
    predictor = jaxdepth.load(model)
    painter = FeaturePainter(model) if arguments.features else None
    failures = write_predictions(predictor, stems, arguments.out, painter)
    if painter:
        print(f"STEM_NAME.png shows: {', '.join(painter.names)}.")
        if absent := [name for name in NAMES if name not in painter.names]:
            print(f"This model has no networks for: {', '.join(absent)}.")
    for file, stem in stems.items():
        if stem != file.stem:
            print(f"{file} shares its name with another input, so its outputs are {stem}.*")
    unit = "in metres" if predictor.metric else "relative: each image has its own unknown scale"
    print(
        f"Wrote {len(stems) - len(failures)} of {len(stems)} to {arguments.out}. Depth is {unit}."
    )
    if failures:
        raise InputError("\n".join(failures))
