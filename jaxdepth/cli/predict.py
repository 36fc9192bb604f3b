"""`jaxdepth predict`."""

import warnings
from argparse import Namespace
from pathlib import Path

import jaxdepth
from jaxdepth.cli.output import DEPTH_UNITS, tracker
from jaxdepth.formats.cameras import Camera
from jaxdepth.formats.units import metres_per_step
from jaxdepth.inference.cameras import CameraChoice
from jaxdepth.inference.file_names import distinct_stems, existing_outputs, find_inputs
from jaxdepth.inference.ownership import Outputs
from jaxdepth.inference.writer import CONFIDENCE, PNG16, Writer
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.writing import check_output_folder, protect
from jaxdepth.storage.models import find_model, model_record
from jaxdepth.training.feature_pictures import NAMES, FeaturePainter


def run(arguments: Namespace) -> None:
    if arguments.every < 0:
        raise InputError("--every must be a number of frames, or 0 for the depth video alone.")
    step = metres_per_step(arguments.png16) if arguments.png16 else None
    if step and step > 1:
        raise InputError(
            f"--png16 takes the metres in one step. For {step:g} a metre: {1 / step:g}."
        )
    stems, wanted = _plan(arguments)
    path = find_model(arguments.model)
    saved = {k: Camera.from_json(v) for k, v in model_record(path).get("cameras", {}).items()}
    given = (arguments.fov, arguments.camera, arguments.trust_camera, arguments.camera_id)
    cameras = CameraChoice(saved, *given)
    needs_camera = arguments.ply or cameras.may_distort
    if (arguments.fov or arguments.camera) and not needs_camera:
        raise InputError("--fov and --camera shape point clouds, and change no depth. Add --ply.")
    if arguments.every_pixel and not arguments.ply:
        raise InputError("--every-pixel is for point clouds. Add --ply.")
    model = jaxdepth.load(path, dtype=arguments.dtype)
    if arguments.ply and model.kind == "affine":
        warnings.warn(
            "This model's inverse depth has an unknown shift, so its point clouds are bent. For "
            "true shapes, fine-tune it with the recipe depth_anything or video, or use a metric "
            "model: depth-anything/Depth-Anything-V2-Metric-Indoor-Small-hf, or its Outdoor twin.",
            stacklevel=1,
        )
    painter = FeaturePainter(path) if arguments.features else None
    writer = Writer(
        model,
        arguments.out,
        painter,
        cameras if needs_camera else None,
        arguments.ply,
        arguments.every_pixel,
        arguments.confidence,
        step,
        arguments.every,
        tracker("Predicting"),
    )
    failures = writer.write(stems)
    if painter:
        print(f"STEM_NAME.png shows: {', '.join(painter.names)}.")
        if absent := [name for name in NAMES if name not in painter.names]:
            print(f"This model has no networks for: {', '.join(absent)}.")
    for text, camera in cameras.used.items():
        if camera.distorts:
            print(
                f"Inputs were undistorted, with a {text}. Depth is on their own pixels, "
                "and 0 on a rim that the network did not see. For another lens, give --camera."
            )
        elif arguments.ply:
            print(f"Point clouds use a {text}.")
    if arguments.ply and not arguments.every_pixel:
        print("They leave out unsure and flying points, and --every-pixel keeps all.")
    if writer.strange:
        warnings.warn(
            f"{len(writer.strange)} of the images, first in {writer.strange[0]}, are unlike those "
            "that this model learned its metres from. Do not trust their scale.",
            stacklevel=1,
        )
    if step and writer.clipped:
        print(
            f"{len(writer.clipped)} of the 16-bit PNGs hold 0 where depth is past "
            f"{65535 * step:g}. A coarser unit, such as --png16 cm, reaches further."
        )
    for file, stem in stems.items():
        if stem != wanted[file]:
            print(f"{file} shares its name with another input, so its outputs are {stem}.*")
    print(
        f"Wrote {len(stems) - len(failures)} of {len(stems)} to {arguments.out}. "
        f"Depth is {DEPTH_UNITS[model.kind]}."
    )
    if failures:
        raise InputError("\n".join(failures))


def _plan(arguments: Namespace) -> tuple[dict[Path, str], dict[Path, str]]:
    """The stem that each input gets, and the one that it asked for. Nothing is in their way."""
    endings = [".npy", ".png"]
    if arguments.features:
        endings += [f"_{name}.png" for name in NAMES]
    if arguments.png16:
        endings.append(f"_{PNG16}.png")
    if arguments.confidence:
        endings.append(CONFIDENCE)
    if arguments.ply:
        endings.append(".ply")
    check_output_folder(arguments.out)
    wanted, notes = find_inputs(arguments.inputs, arguments.out, arguments.recursive)
    stems = distinct_stems(wanted, endings)
    replaced = list(existing_outputs(stems, arguments.out, endings, arguments.every))
    if not arguments.overwrite:
        protect(replaced, Outputs())
    for note in notes:
        print(note)
    return stems, wanted
