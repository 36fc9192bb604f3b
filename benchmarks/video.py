"""Scores for models of the `video` recipe, and files that give them metres.

python benchmarks/video.py walk MODEL /data/walk
python benchmarks/video.py scale MODEL kitti:/data/kitti [--split val]
python benchmarks/video.py depths known.csv /data/walk
python benchmarks/video.py speeds speeds.csv /data/kitti/DAY/DRIVE
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import jaxdepth
from jaxdepth.data.samples import Scoring
from jaxdepth.data.sources.video.clips import Clip
from jaxdepth.data.specs import open_dataset
from jaxdepth.evaluation.evaluator import score_frame
from jaxdepth.storage.models import find_model, model_record

TRAINED = 300  # frames of the walk


def walk(model: str, folder: Path) -> None:
    """`folder` holds walk.mp4, K.txt, and depth/FRAME.png in millimetres."""
    predictor, files = jaxdepth.load(model), {int(f.stem): f for f in folder.glob("depth/*.png")}
    frames = {
        f.number: f.image() for f in Clip("", folder / "walk.mp4").frames() if f.number in files
    }
    maps = {n: 1 / predictor.predict(image) for n, image in frames.items()}
    blind = np.mean([each / each.mean() for each in maps.values()], axis=0)
    scoring, rows = Scoring(max_depth=80.0, align="median"), {}
    for number, inverse_depth in maps.items():
        label = np.asarray(Image.open(files[number]), np.float32) / 1000
        guesses = (inverse_depth, blind, np.ones_like(blind))
        rows[number] = [score_frame(guess, label, scoring)["abs_rel"] for guess in guesses]
        rows[number].append(np.median(label[label > 0] * inverse_depth[label > 0]))
    print("frames    count   AbsRel    blind constant    ratio  label/depth")
    for name, low, high in (
        ("all", 0, np.inf),
        ("trained", 0, TRAINED),
        ("later", TRAINED, np.inf),
    ):
        part = np.array([row for number, row in rows.items() if low <= number < high])
        means = part.mean(axis=0)
        cells = "".join(f"{value:9.3f}" for value in (*means[:3], means[0] / means[2]))
        print(f"{name:8}{len(part):7}{cells}  {np.median(part[:, 3]):.2f} ± {part[:, 3].std():.2f}")
    (camera,) = model_record(find_model(model))["cameras"].values()
    found, true = camera["matrix"][0][0], np.loadtxt(folder / "K.txt")[0, 0]
    print(
        f"focal length {found:.1f} ({camera['source']}), true {true:.1f}: {found / true - 1:+.1%}"
    )


def scale(model: str, data: str, split: str) -> None:
    """For each frame, the median label over the median prediction. Metres make it 1."""
    predictor, dataset, ratios = jaxdepth.load(model), open_dataset(data), []
    for frame in dataset.labelled(split):
        valid = dataset.scoring.valid(frame.depth)
        (inverse_depth,) = predictor.inverse_depths([frame.image], batch=1)
        depth = predictor.depth_at(inverse_depth, frame.depth.shape)
        ratios.append(np.median(frame.depth[valid]) / np.median(depth[valid]))
    low, middle, high = np.percentile(ratios, (0, 50, 100))
    print(f"label/depth over {len(ratios)} frames: median {middle:.3f}, {low:.2f} to {high:.2f}")


def write_depths(file: Path, folder: Path) -> None:
    """What a tape measure might give: three random pixels in each of five trained frames."""
    rng, lines = np.random.RandomState(0), ["frame,x,y,depth"]
    for number in range(0, TRAINED, 60):
        label = np.asarray(Image.open(folder / f"depth/{number:05d}.png"))
        for y, x in rng.permutation(np.argwhere(label))[:3]:
            lines.append(f"{number},{x},{y},{label[y, x] / 1000}")
    file.write_text("\n".join(lines) + "\n")


def write_speeds(file: Path, drive: Path) -> None:
    """The forward speed of a KITTI drive, and its mean frame rate."""
    stamps = np.array((drive / "oxts/timestamps.txt").read_text().splitlines(), "datetime64[ns]")
    times = (stamps - stamps[0]) / np.timedelta64(1, "s")
    speeds = [np.loadtxt(each)[8] for each in sorted(drive.glob("oxts/data/*.txt"))]
    np.savetxt(file, np.transpose([times, speeds]), "%.4f", ",", header="time,speed", comments="")
    print(f"fps={(len(times) - 1) / times[-1]:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["walk", "scale", "depths", "speeds"])
    parser.add_argument("model", metavar="MODEL|FILE")
    parser.add_argument("data")
    parser.add_argument("--split", default="test")
    options = parser.parse_args()
    if options.what == "walk":
        walk(options.model, Path(options.data))
    elif options.what == "scale":
        scale(options.model, options.data, options.split)
    else:
        write = write_depths if options.what == "depths" else write_speeds
        write(Path(options.model), Path(options.data))
