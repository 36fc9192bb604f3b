"""Scores for models of the `video` recipe, and files that give them metres.

python benchmarks/video.py scale MODEL kitti:/data/kitti [--split val]
python benchmarks/video.py depths known.csv /data/walk
python benchmarks/video.py speeds speeds.csv /data/kitti/DAY/DRIVE
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import jaxdepth
from jaxdepth.data.specs import open_dataset

TRAINED = 300  # frames of the walk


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
    parser.add_argument("what", choices=["scale", "depths", "speeds"])
    parser.add_argument("model", metavar="MODEL|FILE")
    parser.add_argument("data")
    parser.add_argument("--split", default="test")
    options = parser.parse_args()
    if options.what == "scale":
        scale(options.model, options.data, options.split)
    else:
        write = write_depths if options.what == "depths" else write_speeds
        write(Path(options.model), Path(options.data))
