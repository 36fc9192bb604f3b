"""The `jaxdepth` command."""

import argparse
import importlib
import os
import re
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jaxdepth
from jaxdepth.runtime import environment
from jaxdepth.runtime.errors import InputError, Stalled, Stopped, Unreachable, describe
from jaxdepth.runtime.locations import location
from jaxdepth.runtime.peers import RESTART
from jaxdepth.runtime.signals import leave_on_second_interrupt
from jaxdepth.runtime.writing import check_output_file

_SPEC = (
    "a video, a folder of videos or of frames, synthetic, or KIND:PATH for kitti, kitti_c, dense, "
    "diode, nyu, sunrgbd, ibims, tum, tfds, rgbd, bag or packed. Options follow commas: "
    "a.mp4,fov=70"
)
_MIXED = f"{_SPEC}. Repeat it for a mixture, each with an optional ,weight=W"
_MODEL = (
    "a work folder (its newest checkpoint), one of its checkpoints, a safetensors model, or a "
    "Depth Anything folder or Hugging Face name"
)


class _Once(argparse.Action):
    """A flag whose second use would silently drop the first."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if getattr(namespace, self.dest) is not self.default:
            raise InputError(f"{flag} is given twice, and `{parser.prog}` takes it once.")
        setattr(namespace, self.dest, value)


def _commands() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(prog="jaxdepth", description="Train monocular depth models.")
    parser.add_argument("--version", action="version", version=f"jaxdepth {jaxdepth.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name not in ("demo", "import", "recipes"):
            added.add_argument(
                "--extend",
                action="append",
                type=Path,
                metavar="FILE.py",
                help="run it for the networks, terms and data that it adds",
            )
        return added

    def overrides(to: argparse.ArgumentParser) -> None:
        to.add_argument("overrides", nargs="*", default=[], metavar="key=value", help="settings")

    demo = command("demo", "Watch a model learn depth from a rendered scene.")
    demo.add_argument("--workdir", type=Path, default=Path("jaxdepth-demo"), metavar="DIR")
    overrides(demo)

    train = command("train", "Train a model, or resume the run in the work folder.")
    search = command("search", "Search the learning rate and the loss's constants, or resume.")
    for each in (train, search):
        each.add_argument("recipe", metavar="RECIPE", help="a built-in name, or a config file")
        each.add_argument("--data", action="append", required=True, metavar="SPEC", help=_MIXED)
        each.add_argument("--workdir", required=True, type=location, metavar="DIR")
        each.add_argument(
            "--val-data", action="append", metavar="SPEC", help="validate on this data's val split"
        )
        overrides(each)
    search.add_argument("--trials", type=int, default=20, metavar="N", help="in all (20)")
    search.add_argument("--sampler", choices=["random", "tpe"], default="random")
    search.add_argument(
        "--rates", type=float, nargs=2, metavar=("LOW", "HIGH"), help="learning rates (1e-4 0.1)"
    )

    compare = command("compare", "Train and score recipes over seeds, into one table, or resume.")
    compare.add_argument(
        "entries",
        nargs="+",
        metavar="RECIPE[,key=value]|MODEL|key=value",
        help="the first is the baseline",
    )
    compare.add_argument("--data", action="append", required=True, metavar="SPEC", help=_MIXED)
    compare.add_argument("--workdir", required=True, type=location, metavar="DIR")
    compare.add_argument("--seeds", type=int, default=3, metavar="N", help="for each recipe (3)")
    compare.add_argument("--vary", action="append", metavar="key=a,b", help="a row for each value")
    compare.add_argument(
        "--test", action="append", metavar="SPEC[,split=NAME]", help="by default, the first --data"
    )
    compare.add_argument("--split", default="test", metavar="NAME", help="a name or a list file")
    compare.add_argument("--val-data", action="append", metavar="SPEC", help="to validate on")
    compare.add_argument("--trials", type=int, default=0, metavar="N", help="search for each seed")
    compare.add_argument("--corruptions", action=_Once, metavar="all|a,b", help="KITTI-C's")
    compare.add_argument("--severities", metavar="1,5", help="by default, all five")
    compare.add_argument("--align", choices=["none", "median", "affine"])
    compare.add_argument("--json", type=location, metavar="FILE", help="also write the rows here")

    evaluate = command("evaluate", "Score a model, or another tool's predictions.")
    evaluate.add_argument("model", nargs="?", type=location, metavar="MODEL", help=_MODEL)
    evaluate.add_argument(
        "--disparities",
        action=_Once,
        type=Path,
        metavar="FILE.npy",
        help="inverse depth, N x h x w, to score",
    )
    corrupt = command("corrupt", "Write KITTI-C's corruptions of a split, for another tool.")
    corrupt.add_argument("--out", required=True, type=Path, metavar="DIR")
    for each, default in ((evaluate, None), (corrupt, "all")):
        each.add_argument("--data", action=_Once, required=True, metavar="SPEC", help=_SPEC)
        each.add_argument("--split", default="test", metavar="NAME", help="a name or a list file")
        each.add_argument(
            "--corruptions", action=_Once, default=default, metavar="all|a,b", help="KITTI-C's"
        )
        each.add_argument("--severities", metavar="1,5", help="by default, all five")
    evaluate.add_argument(
        "--align", choices=["none", "median", "affine"], help="of each image to its label"
    )
    evaluate.add_argument("--max-depth", type=float, metavar="M", help="the cap, in metres")
    evaluate.add_argument(
        "--json", type=location, metavar="FILE", help="also write the scores here"
    )

    predict = command("predict", "Write depth (.npy) and a preview for each image and video.")
    predict.add_argument("model", type=location, metavar="MODEL", help=_MODEL)
    predict.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="files or folders")
    predict.add_argument("--out", required=True, type=Path, metavar="DIR")
    predict.add_argument("--recursive", action="store_true", help="read sub-folders too")
    predict.add_argument(
        "--features", action="store_true", help="also draw the features, and the Retinex split"
    )
    predict.add_argument(
        "--png16", metavar="UNIT", help="also write 16-bit PNGs, in mm, cm, or steps of so many m"
    )
    predict.add_argument("--ply", action="store_true", help="also write coloured point clouds")
    predict.add_argument(
        "--every-pixel", action="store_true", help="give clouds a point for each, however unsure"
    )
    predict.add_argument(
        "--confidence", action="store_true", help="also write STEM.confidence.npy, from 0 to 1"
    )
    lens = predict.add_mutually_exclusive_group()
    lens.add_argument("--fov", metavar="DEGREES", help="across the longer side, for --ply")
    lens.add_argument("--camera", type=Path, metavar="FILE", help="its calibration")
    predict.add_argument("--camera-id", default="", metavar="NAME", help="if that has several")
    predict.add_argument("--trust-camera", action="store_true", help="even if it looks wrong")
    predict.add_argument(
        "--every", type=int, default=1, metavar="N", help="write files for every N-th video frame"
    )

    reconstruct = command("reconstruct", "Find a clip's trajectory, and fuse its depth.")
    reconstruct.add_argument("model", type=location, metavar="MODEL", help=_MODEL)
    reconstruct.add_argument("data", metavar="SPEC", help="one video, recording or bag")
    reconstruct.add_argument("--out", required=True, type=Path, metavar="DIR")
    reconstruct.add_argument("--mesh", action="store_true", help="make scene.ply a mesh")
    reconstruct.add_argument(
        "--voxel", type=float, metavar="SIZE", help="by default, a hundredth of the median depth"
    )
    reconstruct.add_argument(
        "--every", type=int, default=1, metavar="N", help="write the depth of every N-th frame"
    )

    for each in (evaluate, predict, reconstruct):
        each.add_argument(
            "--dtype",
            choices=["float32", "bfloat16", "auto"],
            default="float32",
            help="of the network",
        )

    export = command("export", "Write a model for use elsewhere, and check that it runs.")
    export.add_argument("model", type=location, metavar="MODEL", help=_MODEL)
    export.add_argument(
        "--format", required=True, choices=["safetensors", "onnx", "stablehlo", "transformers"]
    )
    export.add_argument("--out", required=True, type=Path, metavar="PATH")
    export.add_argument("--size", metavar="HxW", help="fix the graph to one image of this size")
    export.add_argument("--precision", choices=["float32", "float16", "int8"], default="float32")
    export.add_argument(
        "--data", action=_Once, metavar="SPEC", help="images to calibrate and check on"
    )
    export.add_argument("--confidence", action="store_true", help="add it as a second output")
    export.add_argument(
        "--tolerance", type=float, default=0.0, metavar="SHARE", help="of the error to accept"
    )

    convert = command("import", "Convert a published PyTorch checkpoint into a model file.")
    convert.add_argument(
        "kind",
        choices=[
            *("monodepth2", "monovit", "hr_depth", "lite_mono", "packnet"),
            *("sc_depth", "sc_depth_v3", "sgdepth", "dynadepth"),
        ],
    )
    convert.add_argument(
        "folder", type=Path, metavar="PATH", help="the unpacked folder, or a .ckpt file"
    )
    convert.add_argument("--out", required=True, type=Path, metavar="PATH")
    convert.add_argument(
        "--size", type=int, nargs=2, metavar=("HEIGHT", "WIDTH"), help="if the files name none"
    )

    report = command("report", "Compare runs on one HTML page.")
    report.add_argument(
        "runs",
        nargs="+",
        type=location,
        metavar="DIR",
        help="work folders, models, or the folders of compare and reconstruct",
    )
    report.add_argument("--out", required=True, type=Path, metavar="FILE.html")
    report.add_argument(
        "--data", action=_Once, metavar="SPEC", help="frames to show; by default the first run's"
    )
    report.add_argument("--split", default="test", metavar="NAME", help="a name or a list file")

    inspect = command("inspect", "Show what a data set holds and what is wrong with it.")
    inspect.add_argument("data", metavar="SPEC", help=_SPEC)
    inspect.add_argument("--json", type=Path, metavar="FILE", help="also write the findings here")
    inspect.add_argument("--strict", action="store_true", help="exit with 1 if there is a problem")

    pack = command("pack", "Resize a data set once, into shards that load fast.")
    pack.add_argument("data", metavar="SPEC", help=_SPEC)
    pack.add_argument("--out", required=True, type=location, metavar="DIR")
    pack.add_argument("overrides", nargs="*", default=[], metavar="height=H width=W")

    benchmark = command("benchmark", "Time a recipe's step here, and check it against the CPU.")
    benchmark.add_argument("recipe", metavar="RECIPE", help="a built-in name, or a config file")
    benchmark.add_argument("--data", action="append", metavar="SPEC", help="also time its loader")
    benchmark.add_argument("--json", type=location, metavar="FILE", help="also write the figures")
    overrides(benchmark)

    for each in (demo, pack, search, compare, corrupt, predict, reconstruct, export, convert):
        each.add_argument(
            "--overwrite", action="store_true", help="also replace what jaxdepth did not write"
        )

    recipes = command("recipes", "List the built-in recipes, or print the settings of one.")
    recipes.add_argument("recipe", nargs="?", metavar="RECIPE")
    return parser, commands.choices


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns the exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser, commands = _commands()
    name = (
        parser.parse_args(words[:1]).command if not words or words[0] not in commands else words[0]
    )
    status, stuck = 1, False
    try:
        # Intermixed parsing lets key=value stand before, between and after the flags.
        arguments = commands[name].parse_intermixed_args(words[1:])
        with leave_on_second_interrupt(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _run(name, arguments)
        return 0
    except Stopped:
        return 143
    except (InputError, OSError) as error:
        print(f"jaxdepth: {describe(error)}", file=sys.stderr)
        stuck = isinstance(error, Stalled)
        if isinstance(error, Stalled | Unreachable):
            status = environment.number("JAXDEPTH_RESTART_STATUS")
    except KeyboardInterrupt:
        print("jaxdepth: interrupted.", file=sys.stderr)
        status = 130
    except Exception as error:
        if not _has_peers():
            raise
        if not re.search("gloo|nccl|coordination|unavailable", str(error), re.IGNORECASE):
            traceback.print_exc()
        else:
            status = environment.number("JAXDEPTH_RESTART_STATUS")
            cause = str(error).partition("\n")[0][:200]
            print(
                f"jaxdepth: another process has died, or cannot be reached ({cause}). {RESTART}",
                file=sys.stderr,
            )
    if stuck or _has_peers():  # an orderly exit would wait for what may never come
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    return status


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def _run(name: str, arguments: argparse.Namespace) -> None:
    # `read_image` has its own limit, and its own message.
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")
    if getattr(arguments, "json", None):
        check_output_file(arguments.json)
    if name not in ("inspect", "recipes"):
        importlib.import_module("jaxdepth.runtime.tuning").tune_process()
    if name in (
        "train",
        "evaluate",
        "search",
        "compare",
        "benchmark",
    ):  # before a recipe file can touch a device
        importlib.import_module("jaxdepth.runtime.cluster").join()
    for file in getattr(arguments, "extend", None) or ():
        importlib.import_module("jaxdepth.training.config.recipes").run_extension(file)
    importlib.import_module(f"jaxdepth.cli.{name}").run(arguments)


def _has_peers() -> bool:
    cluster = sys.modules.get("jaxdepth.runtime.cluster")
    return cluster is not None and cluster.share()[1] > 1
