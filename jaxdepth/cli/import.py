"""`jaxdepth import`."""

from argparse import Namespace

from jaxdepth.cli.output import DEPTH_UNITS
from jaxdepth.runtime.errors import InputError
from jaxdepth.storage.importers import import_published
from jaxdepth.storage.model_file import model_file, write_model


def run(arguments: Namespace) -> None:
    if arguments.out.suffix.lower() in (".pth", ".ckpt"):
        raise InputError("--out is a safetensors file, and must not replace a .pth or .ckpt file.")
    file = model_file(arguments.out, arguments.overwrite)
    record, arrays, stereo = import_published(arguments.kind, arguments.folder, arguments.size)
    write_model(file, record, arrays)
    settings = record["settings"]
    pose = "with" if "pose.head.bias" in arrays else "without"
    print(
        f"Wrote {file}: {settings['encoder']['name']} at {settings['height']} x "
        f"{settings['width']}, {pose} a pose network. Depth is "
        f"{DEPTH_UNITS[record['kind']]}. {record['licence']}"
    )
    if stereo:
        print("It trained on KITTI's stereo pairs: on KITTI, its depth times 5.4 is in metres.")
