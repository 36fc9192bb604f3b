"""Fine-tuning on the walk: makes its sparse labels, and scores models on its dense depth.

Run: python benchmarks/fine_tuning.py labels WALK FOLDER
     python benchmarks/fine_tuning.py score WALK MODEL... [--picture FILE.png]
WALK holds walk.mp4, and depth/FRAME.png in millimetres.
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np
from PIL import Image

import jaxdepth
from jaxdepth.data.samples import Labelled, Scoring
from jaxdepth.evaluation.evaluator import mean_scores, score_frame
from jaxdepth.formats.clips import Clip
from jaxdepth.inference.pictures import colour_inverse_depth, contact_sheet
from jaxdepth.runtime.tuning import tune_process

TRAINED, LINES = 300, 16  # frames of the walk, and scan lines
WHOLE = Scoring(max_depth=10.0, align="affine")
PROTOCOLS = {
    "affine": WHOLE,
    "median": dataclasses.replace(WHOLE, align="median"),
    "metres": dataclasses.replace(WHOLE, align="none"),
    "upper, affine": dataclasses.replace(WHOLE, crop=(0, 0.5, 0, 1)),
    "upper, metres": dataclasses.replace(WHOLE, crop=(0, 0.5, 0, 1), align="none"),
}


def labelled(walk: Path) -> dict[int, Labelled]:
    files = {int(file.stem): file for file in walk.glob("depth/*.png")}
    return {
        f.number: Labelled(f.image(), np.asarray(Image.open(files[f.number]), np.float32) / 1000)
        for f in Clip("", walk / "walk.mp4").frames()
        if f.number in files
    }


def write_labels(frames: dict[int, Labelled], folder: Path) -> None:
    """As a lidar would see them: a few rows of the lower half."""
    for number, (image, depth, _) in frames.items():
        if number < TRAINED:
            rows = np.linspace(len(depth) // 2, len(depth) - 1, LINES).round().astype(int)
            thinned = np.zeros(depth.shape, np.uint16)
            thinned[rows] = np.round(1000 * depth[rows])
            for name, pixels in (("rgb", image), ("depth", thinned)):
                (folder / name).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(folder / name / f"{number:06d}.png")


def score(frames: dict[int, Labelled], models: list[str], picture: Path | None) -> None:
    print(f"| model | frames | {' | '.join(PROTOCOLS)} | boundary F1 |")
    shown = {n: [f.image] for n, f in frames.items() if n in list(frames)[2::5]}
    for name in models:
        model = jaxdepth.load(name)
        maps = {number: 1 / model.predict(frame.image) for number, frame in frames.items()}
        for part, trained in (("trained", True), ("later", False)):
            chosen = [number for number in frames if (number < TRAINED) == trained]
            rows = {
                key: mean_scores([score_frame(maps[n], frames[n].depth, scoring) for n in chosen])
                for key, scoring in PROTOCOLS.items()
                if model.metric or scoring.align != "none"
            }
            cells = [f"{rows[key]['abs_rel']:.3f}" if key in rows else "" for key in PROTOCOLS]
            edges = rows["affine"]["boundary_f1"]
            print(
                f"| {Path(name).name} | {len(chosen)} {part} | {' | '.join(cells)} | {edges:.3f} |"
            )
        for number, row in shown.items():
            row.append(colour_inverse_depth(maps[number] - maps[number].min()))
    if picture:
        titles = ["Image", *(Path(name).name for name in models)]
        contact_sheet(titles, list(shown.values())).save(picture)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["labels", "score"])
    parser.add_argument("walk", type=Path)
    parser.add_argument("paths", nargs="+", metavar="FOLDER or MODEL")
    parser.add_argument("--picture", type=Path)
    options = parser.parse_args()
    tune_process()
    if options.action == "labels":
        write_labels(labelled(options.walk), Path(options.paths[0]))
    else:
        score(labelled(options.walk), options.paths, options.picture)


if __name__ == "__main__":
    main()
