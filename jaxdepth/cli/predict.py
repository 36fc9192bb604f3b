"""`jaxdepth predict`."""

from argparse import Namespace

import jaxdepth
from jaxdepth.errors import InputError
from jaxdepth.evaluation.files import plan_outputs, write_predictions


def run(arguments: Namespace) -> None:
    stems = plan_outputs(arguments.inputs, arguments.out)
    predictor = jaxdepth.load(arguments.model)
    failures = write_predictions(predictor, stems, arguments.out)
    for file, stem in stems.items():
        if stem != file.stem:
            print(f"{file} shares its name with another input, so its outputs are {stem}.*")
    unit = "in metres" if predictor.metric else "relative: each image has its own unknown scale"
    print(
        f"Wrote {len(stems) - len(failures)} of {len(stems)} to {arguments.out}. Depth is {unit}."
    )
    if failures:
        raise InputError("\n".join(failures))
