"""Trajectories and fused scenes, from a model that knows the rendered depth."""

import json

import numpy as np
import pytest
import trimesh
from fake_video import CAMERA, FOV, ROOM, SIZE, pose, shot, walk, write_video
from scipy.spatial.transform import Rotation

from jaxdepth.inference.model import Output
from jaxdepth.inference.point_cloud import reliable

COUNT = 12
POSES = np.array([pose(n) for n in range(COUNT)])


class Oracle:
    """Unless it is metric, each frame has its own wrong scale."""

    size, cameras = SIZE, {}

    def __init__(self, metric):
        self.metric, self.kind = metric, "metric" if metric else "scale"

    def resized(self, image):
        return image

    def outputs(self, images, sure):
        for image in images:
            n = np.argmin([np.abs(image - each.astype(float)).mean() for each in walk(COUNT)])
            depth = shot(n)[1] * (1 if self.metric else 0.1 + 0.05 * (n % 3))
            yield Output(1 / depth, None, np.ones_like(depth))

    def depth_at(self, inverse_depth, size):
        return 1 / inverse_depth


@pytest.fixture
def reconstruct(cli, tmp_path, monkeypatch):
    def call(images, options="", *flags, metric=False, status=0):
        monkeypatch.setattr("jaxdepth.load", lambda *_, **__: Oracle(metric))
        spec = f"{write_video(tmp_path / 'a.mp4', images)},fov={FOV}{options}"
        return cli("reconstruct", "model", spec, "--out", tmp_path / "out", *flags, status=status)

    return call


def trajectory(file):
    rows = np.loadtxt(file)
    poses = np.tile(np.eye(4), (len(rows), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = Rotation.from_quat(rows[:, 4:]).as_matrix(), rows[:, 1:4]
    return rows[:, 0], poses


@pytest.mark.parametrize("metric", [False, True])
def test_the_path_is_solved_and_the_depth_has_one_scale(reconstruct, tmp_path, metric):
    printed = reconstruct([walk(1)[0], *walk(COUNT)], metric=metric)  # it begins by standing
    times, found = trajectory(tmp_path / "out/trajectory.txt")
    depths = [np.load(tmp_path / f"out/depth/{n + 1:06d}.npy") for n in range(COUNT)]
    scales = [np.median(shot(n)[1] / depth) for n, depth in enumerate(depths)]
    assert np.ptp(scales) < 0.03 * np.mean(scales) and ("metres" in printed) == metric
    assert not metric or np.mean(scales) == pytest.approx(1, abs=0.01)
    found[:, :3, 3] *= np.mean(scales)
    np.testing.assert_allclose(POSES[0] @ found[1:], POSES, atol=0.04)
    np.testing.assert_allclose(times, np.arange(COUNT + 1) / 10)


@pytest.mark.parametrize("flags", [(), ("--mesh",)])
def test_given_poses_put_the_scene_on_the_rooms_walls(reconstruct, cli, tmp_path, flags):
    if flags:
        pytest.importorskip("open3d")
    np.savetxt(tmp_path / "poses.txt", POSES.reshape(-1, 16))
    assert "unit is metres" in reconstruct(walk(COUNT), f",poses={tmp_path}/poses.txt", *flags)
    scene = trimesh.load(tmp_path / "out/scene.ply", process=False)
    points, (low, high) = np.array(scene.vertices)[:, None], np.swapaxes(ROOM, 0, 1)
    distances = np.abs(np.maximum(low - points, points - high).max(axis=2)).min(axis=1)
    assert len(points) > 5000 and np.percentile(distances, 95) < 0.15
    assert hasattr(scene, "faces") == bool(flags)
    cli("report", tmp_path / "out", "--out", tmp_path / "r.html")
    assert "Poses are given" in (tmp_path / "r.html").read_text()


def test_a_lost_camera_begins_a_new_piece_and_a_users_file_is_safe(reconstruct, tmp_path):
    dark = [np.zeros_like(walk(1)[0])]
    printed = reconstruct([*walk(4), *dark * 5, *walk(3), *dark, *walk(7)[3:]])
    assert "lost between those 2 pieces" in printed and "6 frames could not" in printed
    pieces = json.loads((tmp_path / "out/reconstruction.json").read_text())["pieces"]
    assert [(each["first_frame"], each["frames"]) for each in pieces] == [(9, 7), (0, 4)]
    reconstruct(walk(4))
    assert not (tmp_path / "out/trajectory-2.txt").exists()
    (tmp_path / "out/trajectory.txt").write_text("mine")
    assert "would be replaced" in reconstruct(walk(4), status=1)


def test_points_that_fly_between_surfaces_are_dropped_and_a_floor_stays():
    depth = np.tile(np.interp(np.arange(SIZE[1]), [90, 94], [2, 6]), (SIZE[0], 1))
    kept = reliable(depth, np.ones(SIZE), CAMERA)
    assert not kept[:, 90:95].any() and kept[:, :89].all() and kept[:, 96:].all()
    assert reliable(shot(0)[1], np.ones(SIZE), CAMERA)[100:].mean() > 0.95
