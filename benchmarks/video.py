"""Measure the scale of the `video` recipe's models, and write files that give them metres.

python benchmarks/video.py scale MODEL kitti:/data/kitti [--split val]
python benchmarks/video.py depths known.csv /data/walk
python benchmarks/video.py speeds speeds.csv /data/kitti/DAY/DRIVE
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from walk import TRAINED_FRAMES

import jaxdepth

OXTS_FORWARD_SPEED = 8  # its column in KITTI's navigation files


def print_scale(name: str, data: str, split: str) -> None:
    """Print the range over frames of the median label over the median depth. Metres make it 1."""
    model = jaxdepth.load(name)
    examples = jaxdepth.examples(data, split)
    ratios = []
    for example in examples:
        label = example["depth"]
        valid = examples.scoring.valid(label)
        (inverse_depth,) = model.inverse_depths([example["image"]], batch=1)
        depth = model.depth_at(inverse_depth, label.shape)
        ratios.append(np.median(label[valid]) / np.median(depth[valid]))
    low, median, high = np.percentile(ratios, (0, 50, 100))
    print(f"label/depth over {len(ratios)} frames: median {median:.3f}, {low:.2f} to {high:.2f}")


def write_depths(file: Path, walk: Path) -> None:
    """Write what a tape measure might give: three random pixels in each of five trained frames."""
    rng = np.random.RandomState(0)
    lines = ["frame,x,y,depth"]
    for number in range(0, TRAINED_FRAMES, 60):
        millimetres = np.asarray(Image.open(walk / f"depth/{number:05d}.png"))
        for y, x in rng.permutation(np.argwhere(millimetres))[:3]:
            lines.append(f"{number},{x},{y},{millimetres[y, x] / 1000}")
    file.write_text("\n".join(lines) + "\n")


def write_speeds(file: Path, drive: Path) -> None:
    """Write the forward speed of a KITTI drive, and print its mean frame rate."""
    stamps = np.array((drive / "oxts/timestamps.txt").read_text().splitlines(), "datetime64[ns]")
    times = (stamps - stamps[0]) / np.timedelta64(1, "s")
    records = sorted(drive.glob("oxts/data/*.txt"))
    speeds = [np.loadtxt(record)[OXTS_FORWARD_SPEED] for record in records]
    np.savetxt(file, np.transpose([times, speeds]), "%.4f", ",", header="time,speed", comments="")
    print(f"fps={(len(times) - 1) / times[-1]:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["scale", "depths", "speeds"])
    parser.add_argument("path", metavar="MODEL|FILE")
    parser.add_argument("data")
    parser.add_argument("--split", default="test")
    options = parser.parse_args()
    if options.task == "scale":
        print_scale(options.path, options.data, options.split)
    elif options.task == "depths":
        write_depths(Path(options.path), Path(options.data))
    else:
        write_speeds(Path(options.path), Path(options.data))


if __name__ == "__main__":
    main()
