"""`jaxdepth predict`."""

from argparse import Namespace

import jaxdepth
from jaxdepth.cli.output import depth_unit, tracker
from jaxdepth.data.capture import Camera
from jaxdepth.data.labels import metres_per_step
from jaxdepth.errors import InputError
from jaxdepth.evaluation.cameras import CameraChoice
from jaxdepth.evaluation.files import PNG16, Writer
from jaxdepth.evaluation.naming import plan_outputs
from jaxdepth.report.features import NAMES, FeaturePainter
from jaxdepth.stored import find_model, model_record


def run(arguments: Namespace) -> None:
    if arguments.every < 0:
        raise InputError("--every must be a number of frames, or 0 for the depth video alone.")
    if (arguments.fov or arguments.camera) and not arguments.ply:
        raise InputError("--fov and --camera shape point clouds, and change no depth. Add --ply.")
    step = metres_per_step(arguments.png16) if arguments.png16 else None
    extras = [*NAMES * arguments.features, *[PNG16] * bool(step)]
    stems = plan_outputs(arguments.inputs, arguments.out, extras)
    model = find_model(arguments.model)
    saved = {k: Camera.from_json(v) for k, v in model_record(model).get("cameras", {}).items()}
    cameras = CameraChoice(saved, arguments.fov, arguments.camera)
    predictor = jaxdepth.load(model)
    painter = FeaturePainter(model) if arguments.features else None
    writer = Writer(
        predictor,
        arguments.out,
        painter,
        cameras if arguments.ply else None,
        step,
        arguments.every,
        tracker("Predicting"),
    )
    failures = writer.write(stems)
    if painter:
        print(f"STEM_NAME.png shows: {', '.join(painter.names)}.")
        if absent := [name for name in NAMES if name not in painter.names]:
            print(f"This model has no networks for: {', '.join(absent)}.")
    for camera in cameras.used:
        print(f"Point clouds use a {camera}.")
    if step and writer.clipped:
        print(
            f"{writer.clipped} of the 16-bit PNGs hold 0 where depth is past {65535 * step:g}. "
            "A coarser unit, such as --png16 cm, reaches further."
        )
    for file, stem in stems.items():
        if stem != file.stem:
            print(f"{file} shares its name with another input, so its outputs are {stem}.*")
    print(
        f"Wrote {len(stems) - len(failures)} of {len(stems)} to {arguments.out}. "
        f"Depth is {depth_unit(predictor.metric)}."
    )
    if failures:
        raise InputError("\n".join(failures))
