"""Corrupted frames as files, for other tools."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxdepth.data.samples import Labelled
from jaxdepth.evaluation.corruptions.suite import Condition, Corrupter
from jaxdepth.formats.marked import is_marked, is_unmarked_png, save_png
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.writing import protect, whole_file

CLEAN = "clean"


def write_frames(
    names: Sequence[str],
    frames: Iterable[Labelled],
    conditions: Sequence[Condition],
    corrupter: Corrupter,
    out: Path,
    overwrite: bool = False,
) -> None:
    """Writes `clean/N.png` and `CORRUPTION/SEVERITY/N.png`, where N counts in the split's order."""
    listing, text = out / "frames.txt", "".join(f"{name}\n" for name in names)
    folders = [out / CLEAN, *(out / condition.folder for condition in conditions)]
    if not overwrite:
        if (again := listing.exists()) and listing.read_text("utf-8", "surrogateescape") != text:
            raise InputError(
                f"{listing} lists the frames of another split. Use another --out, or --overwrite."
            )
        files = (folder / f"{n:06d}.png" for folder in folders for n in range(len(names)))
        protect(files, lambda file: is_marked(file) or (again and is_unmarked_png(file)))
    with whole_file(listing) as draft:
        draft.write_text(text, "utf-8", "surrogateescape")
    for index, (name, frame) in enumerate(zip(names, frames, strict=True)):
        for folder, image in zip(
            folders, [frame.image, *corrupter(name, frame.image)], strict=True
        ):
            save_png(folder / f"{index:06d}.png", image)
