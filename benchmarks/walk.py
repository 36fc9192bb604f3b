"""Scores on the walk: a folder with walk.mp4, K.txt, poses.txt, and depth/FRAME.png in millimetres.

python benchmarks/walk.py depth MODEL /data/walk       AbsRel, the scale, and the surer half
python benchmarks/walk.py scene OUT /data/walk         the path and the cloud of `reconstruct`
python benchmarks/walk.py fisheye OUT /data/walk       writes it as a fisheye would have seen it
python benchmarks/walk.py long OUT /data/walk          writes 30 minutes of it, to and fro
"""

import argparse
import itertools
import json
from pathlib import Path

import av
import cv2
import numpy as np
import trimesh
from jaxtyping import Float, UInt8
from PIL import Image
from scipy.spatial import KDTree

import jaxdepth
from jaxdepth.formats.clips import Clip
from jaxdepth.formats.images import resize_map
from jaxdepth.inference.familiarity import is_strange
from jaxdepth.inference.point_cloud import cloud_of
from jaxdepth.runtime.tuning import tune_process

TRAINED = 300  # frames
FISHEYE = np.array([-0.3, 0.05, 0, 0])  # OpenCV's equidistant model, at the walk's own matrix
NEAR, VOXEL = 0.1, 0.02  # metres
Map = Float[np.ndarray, "h w"]
Points = Float[np.ndarray, "n 3"]


def labels_of(folder: Path) -> dict[int, Map]:
    files = sorted(folder.glob("depth/*.png"))
    return {int(file.stem): np.asarray(Image.open(file), np.float32) / 1000 for file in files}


def fisheye_maps(folder: Path) -> tuple[Map, Map]:
    """For each pixel of the fisheye, its place in the walk's frame, and the reverse."""
    camera, grid = (
        np.loadtxt(folder / "K.txt"),
        np.indices((360, 540), float)[::-1].T.swapaxes(0, 1),
    )
    pixels = grid.reshape(1, -1, 2)
    inward = cv2.fisheye.undistortPoints(pixels, camera, FISHEYE, P=camera)
    outward = cv2.fisheye.distortPoints(
        (pixels - camera[:2, 2]) / camera.diagonal()[:2], camera, FISHEYE
    )
    return tuple(each.reshape(grid.shape).astype(np.float32) for each in (inward, outward))


def depth(given: str, folder: Path) -> None:
    """A model with a lens gets the fisheye's frames, and is scored on the walk's own pixels."""
    model, labels, (inward, outward) = jaxdepth.load(given), labels_of(folder), fisheye_maps(folder)
    (camera,), maps, sureness, strange = model.cameras.values(), {}, {}, []
    for frame in (f for f in Clip("", folder / "walk.mp4").frames() if f.number in labels):
        (output,) = model.outputs([model.resized(image := frame.image())], 1, sure=True)
        maps[frame.number], sureness[frame.number] = model.predict(image), output.confidence
        strange.append(is_strange(output.descriptor, model.record))
        if camera.distorts:
            seen = model.predict(cv2.remap(image, inward, None, cv2.INTER_CUBIC))
            maps[frame.number] = cv2.remap(seen, outward, None, cv2.INTER_NEAREST)
    blind = 1 / np.mean(
        [np.median(x) / np.where(x > 0, x, np.median(x)) for x in maps.values()], axis=0
    )
    rows = {}
    for number, label in labels.items():
        valid = (label > 0) & (maps[number] > 0)
        truth, guesses = label[valid], (maps[number][valid], blind[valid], np.ones(valid.sum()))
        errors = [np.abs(x * np.median(truth) / np.median(x) / truth - 1) for x in guesses]
        sure = resize_map(sureness[number], label.shape)[valid]
        rows[number] = [*map(np.mean, errors), errors[0][sure >= np.median(sure)].mean()]
        rows[number] += [np.abs(guesses[0] / truth - 1).mean(), valid.sum() / (label > 0).sum()]
        rows[number].append(np.median(truth / guesses[0]))
    print("frames    count   AbsRel    blind constant    surer   metres   scored  label/depth")
    for name, low, high in (
        ("all", 0, np.inf),
        ("trained", 0, TRAINED),
        ("later", TRAINED, np.inf),
    ):
        part = np.array([row for number, row in rows.items() if low <= number < high])
        cells = "".join(f"{value:9.4f}" for value in part.mean(axis=0)[:-1])
        print(
            f"{name:8}{len(part):7}{cells}  {np.median(part[:, -1]):.3f} ± {part[:, -1].std():.3f}"
        )
    found, true = camera.matrix[0, 0], np.loadtxt(folder / "K.txt")[0, 0]
    print(f"focal length {found:.1f} ({camera.source}), true {true:.1f}: {found / true - 1:+.1%}")
    print(f"{sum(strange)} of the frames would be called strange")


def scene(given: str, folder: Path) -> None:
    summary = json.loads(Path(given, "reconstruction.json").read_text())
    poses, piece = np.loadtxt(folder / "poses.txt").reshape(-1, 4, 4), summary["pieces"][0]
    times = [frame.time for frame in Clip("", folder / "walk.mp4").frames(64)]
    rows = np.loadtxt(Path(given, "trajectory.txt"))
    true = poses[np.abs(rows[:, :1] - times).argmin(axis=1), :3, 3]
    fit = trimesh.registration.procrustes(rows[:, 1:4], true, reflection=False)[1]
    error = np.sqrt(np.mean(np.sum((fit - true) ** 2, axis=1)))
    length = np.linalg.norm(np.diff(true, axis=0), axis=1).sum()
    print(
        f"{len(summary['pieces'])} pieces. The longest has {len(rows)} of {summary['frames']} "
        f"frames, and an RMS error of {error:.3f} m in {length:.1f} m: {error / length:.2%}"
    )
    if summary["poses"] == "given":
        labels = {n: x for n, x in labels_of(folder).items() if n <= piece["last_frame"]}
        f_score(
            trimesh.load(Path(given, "scene.ply")).vertices,
            labels,
            poses,
            np.loadtxt(folder / "K.txt"),
        )


def f_score(
    ours: Points, labels: dict[int, Map], poses: Float[np.ndarray, "n 4 4"], camera: Map
) -> None:
    """A point of ours is seen if it is the nearest of ours on a pixel that the sensor measured."""
    theirs, seen = [], np.zeros(len(ours), bool)
    for number, label in labels.items():
        turn, place = poses[number, :3, :3], poses[number, :3, 3]
        theirs.append(
            cloud_of(np.zeros((*label.shape, 3), np.uint8), label, camera)[0] @ turn.T + place
        )
        x, y, z = ((ours - place) @ turn @ camera.T).T
        columns, rows = (np.round(v / np.maximum(z, 1e-6)) for v in (x, y))
        inside = np.flatnonzero(
            (z > 0) & (columns >= 0) & (columns < 540) & (rows >= 0) & (rows < 360)
        )
        at = (rows[inside].astype(int), columns[inside].astype(int))
        nearest = np.full(label.shape, np.inf)
        np.minimum.at(nearest, at, z[inside])
        seen[inside[(label[at] > 0) & (z[inside] <= nearest[at])]] = True
    clouds = [thinned(x) for x in (ours[seen], np.concatenate(theirs))]
    precision, recall = (np.mean(KDTree(b).query(a)[0] < NEAR) for a, b in (clouds, clouds[::-1]))
    score = 2 * precision * recall / (precision + recall)
    print(f"F-score {score:.3f} at {NEAR} m: precision {precision:.3f}, recall {recall:.3f}")


def thinned(points: Points) -> Points:
    return points[np.unique(np.floor(points / VOXEL), axis=0, return_index=True)[1]]


def fisheye(given: str, folder: Path) -> None:
    """Its rim, which the walk did not film, is black, and masked."""
    (out := Path(given)).mkdir(exist_ok=True)
    inward, camera = fisheye_maps(folder)[0], np.loadtxt(folder / "K.txt")
    frames = (f.image() for f in Clip("", folder / "walk.mp4").frames())
    write_video(out / "walk.mp4", [cv2.remap(x, inward, None, cv2.INTER_CUBIC) for x in frames])
    Image.fromarray(
        cv2.remap(np.full((360, 540), 255, np.uint8), inward, None, cv2.INTER_LINEAR) == 255
    ).save(out / "mask.png")
    lens = {"camera_model": "pinhole", "distortion_model": "equidistant", "resolution": [540, 360]}
    lens |= {
        "intrinsics": camera[[0, 1, 0, 1], [0, 1, 2, 2]].tolist(),
        "distortion_coeffs": FISHEYE.tolist(),
    }
    (out / "camchain.yaml").write_text(f"cam0: {json.dumps(lens)}\n")


def long(given: str, folder: Path) -> None:
    """One round trip is encoded, and its packets are repeated."""
    frames, trip = (
        [f.image() for f in Clip("", folder / "walk.mp4").frames()],
        Path(given + ".trip.mp4"),
    )
    write_video(trip, frames + frames[-2:0:-1])
    with av.open(given, "w") as out:
        stream, count = None, 2 * len(frames) - 2
        for start in itertools.takewhile(lambda n: n < 30 * 60 * 30, itertools.count(0, count)):
            with av.open(trip) as source:
                stream = stream or out.add_stream_from_template(source.streams.video[0])
                for packet in filter(lambda each: each.size, source.demux()):
                    shift = round(start / 30 / packet.time_base)
                    packet.pts, packet.dts, packet.stream = (
                        packet.pts + shift,
                        packet.dts + shift,
                        stream,
                    )
                    out.mux(packet)
    trip.unlink()


def write_video(file: Path, images: list[UInt8[np.ndarray, "360 540 3"]]) -> None:
    with av.open(file, "w") as out:
        stream = out.add_stream(
            "libx264", 30, {"crf": "16", "preset": "veryfast"}, width=540, height=360
        )
        for image in images:
            out.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        out.mux(stream.encode())


if __name__ == "__main__":
    tasks = {each.__name__: each for each in (depth, scene, fisheye, long)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=tasks)
    parser.add_argument("given", metavar="MODEL|OUT")
    parser.add_argument("walk", type=Path)
    options = parser.parse_args()
    tune_process()
    tasks[options.what](options.given, options.walk)
