"""Write a split's corrupted frames as files, so that another tool can predict their depth."""

from pathlib import Path

from jaxdepth.evaluation.benchmark import CLEAN, Benchmark
from jaxdepth.formats.manifest import Manifest
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.progress import track


def write_corrupted(
    data: str,
    out: Path,
    *,
    split: str = "test",
    corruptions: str = "all",
    severities: str | None = None,
    overwrite: bool = False,
) -> Benchmark:
    """Write `clean/N.png` and `CORRUPTION/SEVERITY/N.png`, and return what they were made from.

    N counts in the split's order, and `frames.txt` lists the frames' names.
    """
    benchmark = Benchmark(data, split, corruptions=corruptions, severities=severities)
    frames = benchmark.frames
    folders = [out / CLEAN, *(out / condition.folder for condition in benchmark.conditions)]
    listing = out / "frames.txt"
    names = "".join(f"{name}\n" for name in frames.names)
    manifest = Manifest(out)
    if not overwrite:
        if listing.exists() and listing.read_text("utf-8", "surrogateescape") != names:
            raise InputError(
                f"{listing} lists the frames of another split. Use another --out, or --overwrite."
            )
        indices = range(len(frames))
        manifest.protect(_file(folder, index) for folder in folders for index in indices)

    with manifest.writing(listing) as draft:
        draft.write_text(names, "utf-8", "surrogateescape")
    for index in track(range(len(frames)), "Writing"):
        clean = frames[index].image
        images = [clean, *benchmark.corrupter(frames.names[index], clean)]
        for folder, image in zip(folders, images, strict=True):
            manifest.save_png(_file(folder, index), image)
    return benchmark


def _file(folder: Path, index: int) -> Path:
    return folder / f"{index:06d}.png"
