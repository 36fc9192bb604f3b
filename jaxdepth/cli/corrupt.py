"""`jaxdepth corrupt`."""

from argparse import ArgumentParser, Namespace

from jaxdepth.cli.command import (
    SPEC_HELP,
    Command,
    Once,
    add_corruptions,
    add_out,
    add_overwrite,
    add_split,
)


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--data", action=Once, required=True, metavar="SPEC", help=SPEC_HELP)
    add_out(parser)
    add_split(parser)
    add_corruptions(parser, default="all")
    add_overwrite(parser)


def _run(arguments: Namespace) -> None:
    from jaxdepth.evaluation.corrupted_files import write_corrupted

    written = write_corrupted(
        arguments.data,
        arguments.out,
        split=arguments.split,
        corruptions=arguments.corruptions,
        severities=arguments.severities,
        overwrite=arguments.overwrite,
    )
    print(
        f"Wrote {len(written.frames)} frames, clean and under {len(written.conditions)} "
        f"conditions, to {arguments.out}. Save a tool's inverse depth for each folder as "
        f"FOLDER.npy, and give {arguments.out} to `jaxdepth evaluate --disparities`."
    )


COMMAND = Command(
    "corrupt", "Write KITTI-C's corruptions of a split, for another tool.", _add_arguments, _run
)
