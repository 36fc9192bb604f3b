"""Poses and recordings in every format, flow labels, and long clips."""

import json

import av
import fake_rig
import numpy as np
import pytest
from fake_rig import BODY_FROM_CAMERA, COUNT, POSES, quaternion
from fake_video import CAMERA, FOV, SIZE, STEP, shot, walk, write_video
from PIL import Image

import jaxdepth
from jaxdepth import InputError
from jaxdepth.data.sources.video.options import Preparation
from jaxdepth.data.specs import open_dataset
from jaxdepth.formats.labels import resize_nearest
from jaxdepth.sfm import footage, stretch
from jaxdepth.training.config.schema import typed
from jaxdepth.training.plan import plan_data


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    for n in range(COUNT):
        Image.fromarray(shot(n)[0]).save(folder / f"{1403636580 * 10**9 + n * 10**8}.png")
    return folder


def lines(rows, between=" "):
    return "\n".join(between.join(map(str, row)) for row in rows) + "\n"


def write_poses(kind, folder, frames):
    names, options = sorted(file.name for file in frames.iterdir()), ""
    halves = np.array([fake_rig.pose(n / 2) for n in range(-1, 2 * COUNT)])
    if kind == "blocks":
        text = "\n".join(map(lines, POSES))
    if kind == "tum":
        text = lines(
            [1403636580 + (n - 1) / 20, *p[:3, 3], *quaternion(p)] for n, p in enumerate(halves)
        )
    if kind == "euroc.csv":
        bodies = enumerate(halves @ np.linalg.inv(BODY_FROM_CAMERA), -1)
        rows = (
            [1403636580 * 10**9 + n * 5 * 10**7, *p[:3, 3], *np.roll(quaternion(p), 1), 0]
            for n, p in bodies
        )
        text = "#timestamp, p_RS_R_x [m]\n" + lines(rows, ",")
        sensor = {"intrinsics": CAMERA.ravel().tolist(), "T_BS": BODY_FROM_CAMERA.tolist()}
        (folder / "sensor.yaml").write_text(json.dumps(sensor))
        options = f",camera={folder}"
    if kind == "images.txt":
        inverses = zip(np.linalg.inv(POSES), names, strict=True)
        rows = [[7, *np.roll(quaternion(p), 1), *p[:3, 3], 1, f"{name}\n"] for p, name in inverses]
        text = lines(rows[::-1])
    if kind == "transforms.json":
        turned = zip(POSES @ np.diag([1, -1, -1, 1]), names, strict=True)
        listed = [
            {"file_path": f"./images/{n[:-4]}", "transform_matrix": p.tolist()} for p, n in turned
        ]
        text = json.dumps({"frames": listed})
    if kind == "robot axes":
        text = lines(
            p.ravel()
            for p in POSES @ np.pad(BODY_FROM_CAMERA[:3, :3].T, (0, 1)) + POSES * [0, 0, 0, 1]
        )
    (folder / kind).write_text(text)
    return f"{frames},poses={folder / kind}{options or f',fov={FOV}'}"


@pytest.mark.parametrize(
    "kind", ["blocks", "tum", "euroc.csv", "images.txt", "transforms.json", "robot axes"]
)
def test_each_format_gives_the_same_poses_and_only_a_true_scale_gives_metres(
    frames, tmp_path, kind
):
    dataset = open_dataset(spec := write_poses(kind, tmp_path, frames))
    np.testing.assert_allclose(dataset.recordings()[0].poses, POSES, atol=1e-4)
    scaled = kind not in ("images.txt", "transforms.json")
    assert dataset.capture(SIZE).metres == (("poses",) if scaled else ())
    assert ("path_length" in dataset.inspect()) == scaled
    assert open_dataset(f"{spec},unit=m").inspect()["path_length"] == pytest.approx(7 * STEP, 1e-3)


def test_a_binary_model_as_colmap_writes_it(frames, tmp_path):
    pycolmap = pytest.importorskip("pycolmap")
    write_poses("images.txt", tmp_path, frames)
    text = (tmp_path / "images.txt").read_text().split("\n\n")[:COUNT]
    (tmp_path / "images.txt").write_text(
        "".join(f"{n}{x[1:]}\n5 5 -1\n" for n, x in enumerate(text, 1))
    )
    (tmp_path / "cameras.txt").write_text(f"1 SIMPLE_RADIAL 192 128 {CAMERA[0, 0]} 96 64 0\n")
    (tmp_path / "points3D.txt").touch()
    (model := tmp_path / "project/sparse/0").mkdir(parents=True)
    pycolmap.Reconstruction(tmp_path).write_binary(model)
    where = tmp_path / "project"
    (recording,) = open_dataset(f"{frames},camera={where},poses={where}").recordings()
    np.testing.assert_allclose(recording.camera.matrix, CAMERA, atol=1e-4)
    np.testing.assert_allclose(recording.poses, POSES, atol=1e-6)


def test_poses_on_another_clock_ask_for_the_start(frames, tmp_path):
    clip, spec = write_video(tmp_path / "a.mp4", walk()), write_poses("tum", tmp_path, frames)
    with (tmp_path / "tum").open("a") as file:
        file.write("1403636590 0 0 0 0 0 0 1\n")
    spec = spec.replace(str(frames), str(clip))
    assert "start=SECONDS" in open_dataset(spec).inspect()["problems"][0]
    (recording,) = open_dataset(f"{spec},start=1403636580").recordings()
    np.testing.assert_allclose(recording.poses, POSES, atol=1e-4)


def as_video(folder):
    folder.mkdir()
    with av.open(str(folder / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 10)
        (stream.height, stream.width), stream.pix_fmt = SIZE, "bgr0"
        for image in (*(av.VideoFrame.from_ndarray(x, "rgb24") for x in walk(COUNT)), None):
            container.mux(stream.encode(image))
    np.savetxt(folder / "poses.txt", POSES.reshape(-1, 16))
    return f"{folder}/a.mkv,camera={fake_rig.ros_yaml(folder / 'c.yaml')},poses={folder}/poses.txt"


def planned(spec, *settings):
    return plan_data(typed(jaxdepth.recipe("video", ["height=64", "width=96", *settings])), spec)


@pytest.fixture(scope="module")
def from_video(tmp_path_factory):
    return planned(as_video(tmp_path_factory.mktemp("rig") / "video")).sources[0].examples


WRITERS = {
    "7-Scenes": fake_rig.seven_scenes,
    "ScanNet": fake_rig.scannet,
    "ROS 1": lambda path: fake_rig.bag(path.with_suffix(".bag"), "tf"),
    "ROS 2": fake_rig.bag,
}


@pytest.mark.parametrize("layout", WRITERS)
def test_one_recording_gives_the_same_examples_in_any_layout(from_video, tmp_path, layout):
    plan = planned(spec := WRITERS[layout](tmp_path / "one"), "loss.labels=0.1")
    examples = plan.sources[0].examples
    assert len(examples) == len(from_video) == COUNT - 2 and plan.kind == "metric"
    found = examples[2]
    np.testing.assert_allclose(found.pop("depth"), resize_nearest(shot(3)[1], (64, 96)), atol=1e-3)
    assert found.keys() == from_video[2].keys()
    for name, expected in from_video[2].items():
        np.testing.assert_allclose(found[name], expected, 1e-3, 1e-3, err_msg=name)
    assert len(open_dataset(f"{spec},frames=5:").labelled("test")) == 3
    described = open_dataset(spec).inspect()
    assert described["problems"] == [] and described["path_length"] == pytest.approx(7 * STEP)
    assert described["cameras"][0]["fx"] == pytest.approx(CAMERA[0, 0], 1e-4)


def test_a_bag_with_two_cameras_lists_them(tmp_path):
    spec = fake_rig.bag(tmp_path / "two", cameras=("left", "right"))
    with pytest.raises(InputError, match="Choose topic= from: /left/image_raw, /right/image_raw"):
        open_dataset(spec)
    assert "/right/camera_info" in open_dataset(f"{spec},topic=/right/image_raw").remarks().notes[0]
    (tmp_path / "cut.bag").write_bytes(b"#ROSBAG V2.0\n")
    with pytest.raises(InputError, match="Cannot read the bag"):
        open_dataset(f"bag:{tmp_path}/cut.bag")


@pytest.mark.parametrize("posed", [True, False])
def test_flow_labels_hold_the_true_depth_within_their_error_bars(from_video, frames, posed):
    example = (from_video if posed else planned(f"{frames},fov={FOV}").sources[0].examples)[2]
    label, error = example["flow_depth"], example["flow_error"]
    misses = np.log(label[label > 0] / resize_nearest(shot(3)[1], label.shape)[label > 0])
    misses -= 0 if posed else np.median(misses)
    assert np.mean(label > 0) > 0.6 and example.get("flow_in_metres", False) == posed
    assert (
        np.median(np.abs(misses)) < 0.02 and np.mean(np.abs(misses) < 2 * error[label > 0]) > 0.75
    )


def test_a_long_clip_is_read_only_as_far_as_needed_and_ctrl_c_keeps_that(tmp_path, monkeypatch):
    monkeypatch.setattr(footage, "SHORT", 8)
    monkeypatch.setattr(footage, "STRETCH", 6)
    order = [*range(9), *range(7, 0, -1)] * 3
    clip, filled, fill = (
        write_video(tmp_path / "a.mp4", [shot(n)[0] for n in order]),
        [],
        stretch._fill,
    )

    def counted(folder, request, *rest):
        if request.span[0] and not filled.count("stopped"):
            filled.append("stopped")
            raise KeyboardInterrupt
        fill(folder, request, *rest)
        filled.append(request.span)

    def opened():
        (dataset := open_dataset(f"{clip},fov={FOV}")).prepare(Preparation(examples=10))
        return dataset, dataset.triplets(SIZE)

    monkeypatch.setattr(stretch, "_fill", counted)
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    with pytest.raises(KeyboardInterrupt):
        opened()
    dataset, examples = opened()
    assert filled == [(0, 6), "stopped", (24, 30), (6, 12)] and len(examples) == 12
    assert "from 38% of" in dataset.remarks().notes[0]
    for name, example in zip(examples.names, examples, strict=True):
        expected = shot(order[int(name.split()[-1])])[0]
        assert np.abs(example["frames"][1] - expected.astype(float)).mean() < 2
