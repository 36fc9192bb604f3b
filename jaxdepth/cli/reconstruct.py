"""`jaxdepth reconstruct`."""

import math
import re
import sys
import warnings
from argparse import Namespace
from pathlib import Path

import jaxdepth
from jaxdepth.cli.output import tracker
from jaxdepth.data.sources.rgbd.sequence import RgbdSequence
from jaxdepth.data.sources.video.options import Preparation
from jaxdepth.data.sources.video.reader import Video
from jaxdepth.data.sources.video.recording import Recording
from jaxdepth.data.specs import open_dataset
from jaxdepth.formats.marked import is_marked
from jaxdepth.inference.model import Model
from jaxdepth.inference.reconstruction.fusion import open3d
from jaxdepth.inference.reconstruction.scene import HEADER, reconstruct
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.locations import in_bucket
from jaxdepth.runtime.writing import check_output_folder, protect, write_json
from jaxdepth.storage.scenes import SUMMARY, keep_scene, read_scene

_OUTPUTS = (
    r"trajectory(-\d+)?\.txt|scene(-\d+)?\.ply|top\.png|reconstruction\.json|depth/\d{6,}\.npy"
)
_SAMPLED = 300  # examples of a long clip, which tell its focal length and check its poses


def run(arguments: Namespace) -> None:
    out, voxel = arguments.out, arguments.voxel
    if arguments.every < 0 or not (voxel is None or 0 < voxel < math.inf):
        raise InputError("--every must be a number of frames or 0, and --voxel a size above 0.")
    if arguments.mesh:
        open3d()
    check_output_folder(out)
    files = [*out.glob("*"), *out.glob("depth/*")]
    earlier = [f for f in files if re.fullmatch(_OUTPUTS, f.relative_to(out).as_posix())]
    if not arguments.overwrite:
        protect(earlier, _is_ours)
    model = jaxdepth.load(arguments.model, dtype=arguments.dtype)
    if model.kind == "affine":
        warnings.warn(
            "This model's inverse depth has an unknown shift, which bends each frame's depth. "
            "Fine-tune it with the recipe video first.",
            stacklevel=1,
        )
    recording = _recording(arguments.data, model)
    print(f"Camera: {recording.camera}")
    written = {file: file.stat().st_mtime_ns for file in earlier}
    options = {"mesh": arguments.mesh, "voxel": voxel, "every": arguments.every}
    summary = reconstruct(model, recording, out, track=tracker("Reconstructing"), **options)
    write_json(out / SUMMARY, summary | {"model": str(arguments.model), "data": arguments.data})
    for file, when in written.items():  # what is left of an earlier result would pass for this one
        if file.stat().st_mtime_ns == when and _is_ours(file):
            file.unlink()
    pieces = summary["pieces"]
    for piece in sorted(pieces, key=lambda each: each["first_frame"]):
        line = "Frames {first_frame} to {last_frame}: {trajectory}, {path_length:.2f} long; {scene}"
        print(line.format(**piece))
    if len(pieces) > 1:
        print(f"The camera was lost between those {len(pieces)} pieces. Each has its own axes.")
    if missing := summary["frames"] - sum(piece["frames"] for piece in pieces):
        print(f"{missing} frames could not be placed, and have no pose and no depth.")
    print(f"Wrote {out}. Poses are {summary['poses']}, and the unit is {summary['unit']}.")
    if not in_bucket(arguments.model) and (arguments.model / "metrics.jsonl").is_file():
        try:
            keep_scene(out, arguments.model, arguments.data)
        except InputError as error:
            print(f"It is not kept for `jaxdepth report`: {error}", file=sys.stderr)


def _recording(spec: str, model: Model) -> Recording:
    """A clip with no camera of its own has the model's, if that was calibrated and fits."""
    dataset = open_dataset(spec)
    video = dataset.video if isinstance(dataset, RgbdSequence) else dataset
    if not isinstance(video, Video):
        raise InputError(f"{spec} is not one recording. Give a video, its frames, rgbd: or bag:.")
    size = video.frame_size()
    known = (
        each for each in model.cameras.values() if each.source == "given" and each.size == size
    )
    video.prepare(Preparation(examples=_SAMPLED, camera=next(known, None)))
    recording, *others = video.recordings()
    if others:
        raise InputError(
            f"{spec} holds {1 + len(others)} clips. Name one, such as {recording.clip.path}."
        )
    for problem in video.remarks().problems:
        print(f"Warning: {problem}", file=sys.stderr)
    return recording


def _is_ours(file: Path) -> bool:
    if file.name == SUMMARY:
        return "pieces" in read_scene(file.parent).summary
    return file.read_text().startswith(HEADER) if file.suffix == ".txt" else is_marked(file)
