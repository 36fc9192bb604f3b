"""`jaxdepth inspect`."""

from argparse import Namespace

from jaxdepth.data.specs import open_dataset
from jaxdepth.formats.cameras import Camera
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.writing import write_json

_SHOWN = 20


def run(arguments: Namespace) -> None:
    findings = (dataset := open_dataset(arguments.data)).inspect()
    if "cameras" not in findings:
        known = hasattr(dataset, "capture") and not findings["problems"]
        cameras = dataset.capture((1, 1)).cameras if known else {}  # type: ignore[attr-defined]
        findings["cameras"] = [camera.numbers() for camera in cameras.values()]
    if arguments.json:
        write_json(arguments.json, {"data": arguments.data, **findings})
    print(f"{findings['frames']} frames found, {findings['examples']} training examples usable")
    for split, counts in findings["splits"].items():
        line = f"  {split}: {counts['usable']} of {counts['listed']} usable"
        if "depth" in counts:
            line += ", depth {min:.2f} to {max:.2f} m (median {median:.2f})".format(
                **counts["depth"]
            )
            line += f", {counts['holes']:.1%} holes"
        print(line)
    for name, clip in findings.get("clips", {}).items():
        print("  {}: {frames} frames, {examples} examples, {shots} shots".format(name, **clip))
        print(f"    {Camera.from_json(clip['camera'])}")
        if "path_length" in clip:
            speed = (
                f", median speed {clip['median_speed']:.3g} m/s" if "median_speed" in clip else ""
            )
            print(f"    path length {clip['path_length']:.2f} m{speed}")
    for note in findings.get("notes", ()):
        print(note)
    problems = findings["problems"]
    print(f"Problems: {len(problems) or 'none'}")
    for problem in problems[:_SHOWN]:
        print(f"- {problem}")
    if len(problems) > _SHOWN:
        print(f"... and {len(problems) - _SHOWN} more, which --json FILE lists.")
    if problems and arguments.strict:
        raise InputError(f"{arguments.data} has problems, and --strict allows none.")
