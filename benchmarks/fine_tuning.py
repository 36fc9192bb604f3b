"""Make sparse labels from the walk, and score fine-tuned models on its dense depth.

Run: python benchmarks/fine_tuning.py labels WALK FOLDER
     python benchmarks/fine_tuning.py score WALK MODEL... [--picture FILE.png]
WALK holds walk.mp4, and depth/FRAME.png in millimetres.
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np
from PIL import Image
from walk import TRAINED_FRAMES, Map, read_labelled_images, read_labels

import jaxdepth
from jaxdepth.cli.output import print_table
from jaxdepth.data.scoring import Scoring
from jaxdepth.evaluation.evaluator import mean_scores
from jaxdepth.evaluation.frame_scores import score_frame
from jaxdepth.inference.pictures import colour_inverse_depth, contact_sheet
from jaxdepth.runtime.tuning import tune_process

SCAN_LINES = 16
UPPER_HALF = (0, 0.5, 0, 1)  # which the scan lines leave without labels
AFFINE = Scoring(max_depth=10.0, align="affine")
PROTOCOLS = {
    "affine": AFFINE,
    "median": dataclasses.replace(AFFINE, align="median"),
    "metres": dataclasses.replace(AFFINE, align="none"),
    "upper, affine": dataclasses.replace(AFFINE, crop=UPPER_HALF),
    "upper, metres": dataclasses.replace(AFFINE, crop=UPPER_HALF, align="none"),
}


def write_labels(walk: Path, folder: Path) -> None:
    """Write the training frames with the labels that a lidar gives: some rows of the lower half."""
    labels = read_labels(walk)
    for name in ("rgb", "depth"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number, image in read_labelled_images(walk).items():
        if number >= TRAINED_FRAMES:
            continue
        depth = labels[number]
        rows = np.linspace(len(depth) // 2, len(depth) - 1, SCAN_LINES).round().astype(int)
        millimetres = np.zeros(depth.shape, np.uint16)
        millimetres[rows] = np.round(1000 * depth[rows])
        Image.fromarray(image).save(folder / "rgb" / f"{number:06d}.png")
        Image.fromarray(millimetres).save(folder / "depth" / f"{number:06d}.png")


def score(walk: Path, models: list[str], picture: Path | None) -> None:
    """Print each model's AbsRel under every protocol, and draw every fifth frame if asked."""
    images = read_labelled_images(walk)
    labels = read_labels(walk)
    groups = {
        "trained": [number for number in images if number < TRAINED_FRAMES],
        "later": [number for number in images if number >= TRAINED_FRAMES],
    }
    drawn = {number: [images[number]] for number in list(images)[2::5]}
    rows = []
    for name in models:
        model = jaxdepth.load(name)
        inverse_depths = {number: 1 / model.predict(image) for number, image in images.items()}
        for group, numbers in groups.items():
            pairs = [(inverse_depths[number], labels[number]) for number in numbers]
            rows.append([Path(name).name, f"{len(numbers)} {group}", *cells(pairs, model.metric)])
        for number, pictures in drawn.items():
            inverse_depth = inverse_depths[number]
            pictures.append(colour_inverse_depth(inverse_depth - inverse_depth.min()))
    print_table(["model", "frames", *PROTOCOLS, "boundary F1"], rows, text_columns=2)
    if picture:
        titles = ["Image", *(Path(name).name for name in models)]
        contact_sheet(titles, list(drawn.values())).save(picture)


def cells(pairs: list[tuple[Map, Map]], metric: bool) -> list[str]:
    """Score pairs of inverse depth and label. Only a metric model is scored without alignment."""
    scores = {}
    for name, scoring in PROTOCOLS.items():
        if metric or scoring.align != "none":
            scores[name] = mean_scores([score_frame(*pair, scoring) for pair in pairs])
    abs_rels = [f"{scores[name]['abs_rel']:.3f}" if name in scores else "" for name in PROTOCOLS]
    return [*abs_rels, f"{scores['affine']['boundary_f1']:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["labels", "score"])
    parser.add_argument("walk", type=Path)
    parser.add_argument("paths", nargs="+", metavar="FOLDER or MODEL")
    parser.add_argument("--picture", type=Path)
    options = parser.parse_args()
    tune_process()
    if options.action == "labels":
        write_labels(options.walk, Path(options.paths[0]))
    else:
        score(options.walk, options.paths, options.picture)


if __name__ == "__main__":
    main()
