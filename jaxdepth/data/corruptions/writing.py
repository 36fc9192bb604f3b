"""Corrupted frames as files, for other tools."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image

from jaxdepth.data.corruptions.suite import Condition, Corrupter
from jaxdepth.data.samples import Labelled
from jaxdepth.errors import InputError

CLEAN = "clean"


def write_frames(
    names: Sequence[str],
    frames: Iterable[Labelled],
    conditions: Sequence[Condition],
    corrupter: Corrupter,
    out: Path,
) -> None:
    """Writes `clean/N.png` and `CORRUPTION/SEVERITY/N.png`, where N counts in the split's order."""
    listing, text = out / "frames.txt", "".join(f"{name}\n" for name in names)
    if listing.exists() and listing.read_text("utf-8", "surrogateescape") != text:
        raise InputError(f"{out} holds the frames of another split. Use another --out.")
    folders = [out / CLEAN, *(out / condition.folder for condition in conditions)]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    listing.write_text(text, "utf-8", "surrogateescape")
    for index, (name, frame) in enumerate(zip(names, frames, strict=True)):
        for folder, image in zip(
            folders, [frame.image, *corrupter(name, frame.image)], strict=True
        ):
            Image.fromarray(image).save(folder / f"{index:06d}.png", compress_level=1)
