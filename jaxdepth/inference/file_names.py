"""The inputs of `predict`, and the names of their outputs."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxdepth.formats import clips, images
from jaxdepth.formats.listing import left_out, visible
from jaxdepth.runtime.errors import InputError

_SUFFIXES = images.SUFFIXES | clips.SUFFIXES


def find_inputs(
    inputs: Sequence[Path], out: Path, recursive: bool = False
) -> tuple[dict[Path, str], list[str]]:
    """Each image and video, with the name that it asks for in `out`, and what was left out."""
    wanted: dict[Path, tuple[Path, str]] = {}
    others: dict[Path, list[Path]] = {}
    for path in inputs:
        if not path.exists():
            raise InputError(f"The input {path} does not exist.")
        if not path.is_dir():
            wanted[path.resolve()] = (path, path.stem)
            continue
        files = [file for file in visible(path, "**/*") if not file.is_dir()]
        if path.resolve() in out.resolve().parents:  # an earlier run's outputs are no inputs
            files = [file for file in files if out.resolve() not in file.resolve().parents]
        readable = [file for file in files if file.suffix.lower() in _SUFFIXES]
        if not (found := [file for file in readable if recursive or file.parent == path]):
            hint = (
                f"Add --recursive for the {len(readable)} in its sub-folders." if readable else ""
            )
            known = ", ".join(sorted(images.SUFFIXES))
            raise InputError(f"{path} holds no videos or images ({known}). {hint}".strip())
        for file in found:
            wanted[file.resolve()] = (file, file.relative_to(path).with_suffix("").as_posix())
        others[path] = files
    notes = []
    for path, files in others.items():
        unread = [file for file in files if file.resolve() not in wanted]
        deeper = [file for file in unread if file.suffix.lower() in _SUFFIXES]
        notes += left_out(path, deeper, "they are in sub-folders, which --recursive reads")
        unknown = [file for file in unread if file.suffix.lower() not in _SUFFIXES]
        notes += left_out(path, unknown, "their suffix is not that of an image or a video")
    return dict(wanted.values()), notes


def distinct_stems(wanted: dict[Path, str], endings: Sequence[str]) -> dict[Path, str]:
    """Numbers the inputs whose outputs, `STEM` and each of `endings`, would share a name."""

    def written(stem: str) -> set[str]:
        return {(stem + ending).casefold() for ending in endings}

    stems: dict[Path, str] = {}
    taken: set[str] = set()
    reserved = {name for stem in wanted.values() for name in written(stem)}
    for file, stem in wanted.items():
        if written(stem) & taken:
            numbered = (f"{wanted[file]}_{n}" for n in itertools.count(2))
            stem = next(n for n in numbered if not (written(n) & taken or written(n) & reserved))
        taken |= written(stem)
        stems[file] = stem
    return stems


def existing_outputs(
    stems: dict[Path, str], out: Path, endings: Sequence[str], every: int
) -> Iterator[Path]:
    """The files that writing would replace. An input among them is an error."""
    inputs = {_identity(file) for file in stems if file.exists()}
    for file, stem in stems.items():
        outputs = [out / f"{stem}{ending}" for ending in endings]
        if clips.is_video(file):
            outputs = [out / f"{stem}.mp4"]
            for frame in visible(out / stem, "[0-9]*") if every else ():
                number, ending = frame.name[:6], frame.name[6:]
                if number.isdecimal() and int(number) % every == 0 and ending in endings:
                    outputs += [] if ending == ".png" else [frame]  # frames get no preview
        for output in filter(Path.exists, outputs):
            if _identity(output) in inputs:
                raise InputError(
                    f"An output would overwrite the input {output}. Use another --out."
                )
            yield output


def _identity(file: Path) -> tuple[int, int]:
    """Not the name, since on most laptops clip.mp4 and clip.MP4 are one file."""
    return file.stat().st_dev, file.stat().st_ino
