"""`jaxdepth reconstruct`."""

from argparse import ArgumentParser, Namespace

from jaxdepth.cli.command import Command, add_dtype, add_model, add_out, add_overwrite


def _add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("data", metavar="SPEC", help="one video, recording or bag")
    add_out(parser)
    parser.add_argument("--mesh", action="store_true", help="make scene.ply a mesh")
    parser.add_argument(
        "--voxel", type=float, metavar="SIZE", help="by default, a hundredth of the median depth"
    )
    parser.add_argument(
        "--every", type=int, default=1, metavar="N", help="write the depth of every N-th frame"
    )
    add_dtype(parser)
    add_overwrite(parser)


def _run(arguments: Namespace) -> None:
    from jaxdepth.inference.reconstruction.scene import describe_reconstruction, reconstruct

    summary = reconstruct(
        arguments.model,
        arguments.data,
        arguments.out,
        mesh=arguments.mesh,
        voxel=arguments.voxel,
        every=arguments.every,
        dtype=arguments.dtype,
        overwrite=arguments.overwrite,
    )
    for line in describe_reconstruction(summary, arguments.out):
        print(line)


COMMAND = Command(
    "reconstruct", "Find a clip's trajectory, and fuse its depth.", _add_arguments, _run
)
