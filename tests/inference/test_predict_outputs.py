"""What `predict` writes besides float depth, and what it makes of videos and odd photos."""

import struct
import zlib
from pathlib import Path

import av
import numpy as np
import pytest
import trimesh
from commands import ROOT, TINY
from fake_video import CAMERA, SIZE, pose, shot, walk, write_video
from PIL import Image
from tiny_recipe import frame

import jaxdepth
from jaxdepth.formats.cameras import Camera
from jaxdepth.formats.lens import Lens
from jaxdepth.inference import familiarity
from jaxdepth.inference.cameras import CameraChoice
from jaxdepth.inference.confidence import confidence
from jaxdepth.inference.movie import DepthMovie
from jaxdepth.inference.point_cloud import write_cloud

IMAGE, DEPTH = shot(0)


@pytest.fixture
def predict(cli, tiny_run, tmp_path):
    encoder = ROOT / "examples/custom_encoder.py"
    words = ("predict", tiny_run, "--extend", encoder, "--out", tmp_path / "out")
    return lambda *more, status=0: cli(*words, *more, status=status)


def cloud(file):
    points = trimesh.load(file, process=False)
    return np.array(points.vertices), np.array(points.colors[:, :3])


def decoded(file):
    with av.open(str(file)) as container:
        return [(f.time, f.to_ndarray(format="rgb24")) for f in container.decode(video=0)]


def test_the_cloud_of_a_flat_floor_is_flat(tmp_path):
    floor = np.where(np.arange(SIZE[0])[:, None] >= 100, DEPTH, 0)
    floor[:, :60] = np.nan
    write_cloud(tmp_path / "a.ply", IMAGE, floor, CAMERA)
    points, colours = cloud(tmp_path / "a.ply")
    np.testing.assert_allclose(points @ pose(0)[1, :3], 1.5, atol=1e-4)
    np.testing.assert_array_equal(colours, IMAGE[100:, 60:].reshape(-1, 3))


def test_the_cloud_and_the_16_bit_png_hold_the_float_depth(predict, tmp_path):
    Image.fromarray(IMAGE).save(photo := tmp_path / "a.png")
    assert "90.0 degrees (given)" in predict(
        photo, "--ply", "--every-pixel", "--fov", "90", "--png16", "mm"
    )
    depth, png = np.load(tmp_path / "out/a.npy"), tmp_path / "out/a_16bit.png"
    assert np.asarray(Image.open(png)).dtype == np.uint16
    np.testing.assert_allclose(np.asarray(Image.open(png)) / 1000, depth, atol=5.1e-4)
    points = cloud(tmp_path / "out/a.ply")[0].reshape(*SIZE, 3)
    np.testing.assert_array_equal(points[..., 2], depth)
    np.testing.assert_allclose(points[:, -1, 0] / depth[:, -1], 95.5 / 96, rtol=1e-5)

    step = np.median(depth) / 65535
    assert "hold 0 where depth is past" in predict(photo, "--png16", step)
    assert np.mean(np.asarray(Image.open(png)) == 0) == pytest.approx(0.5, abs=0.01)


def test_a_cloud_takes_the_models_camera_only_where_it_fits():
    saved = {
        name: Camera.of_view(fov, SIZE, "learned") for name, fov in (("a.mp4", 50), ("b.mp4", 60))
    }
    choose = CameraChoice(saved, None, None)
    assert "60.0 degrees" in str(choose(Path("videos/b.mp4"), SIZE))
    assert "50.0 degrees" in str(choose(Path("photo.jpg"), (256, 384)))
    assert "assumed" in str(choose(Path("b.mp4"), (100, 100)))


def test_a_video_gives_upright_depth_for_its_frames_and_a_video(predict, tiny_run, tmp_path):
    times, folder = [0, 0.1, 0.15, 0.5, 0.6], tmp_path / "in"
    write_video(folder / "my clip.MOV", walk(5), times=times, turn=90)
    Image.fromarray(IMAGE).save(folder / "my clip.png")
    (folder / "broken.mp4").write_text("not a video")
    printed = predict(folder, "--every", "2", status=1)
    assert "broken.mp4" in printed and "Wrote 2 of 3" in printed
    files = sorted((tmp_path / "out/my clip").iterdir())
    assert [file.name for file in files] == ["000000.npy", "000002.npy", "000004.npy"]
    expected = jaxdepth.load(tiny_run).predict(walk(5)[4])
    np.testing.assert_allclose(np.load(files[2]), expected, rtol=0.03)
    frames = decoded(tmp_path / "out/my clip.mp4")
    assert [time for time, _ in frames] == pytest.approx(times) and frames[0][1].shape == (*SIZE, 3)
    assert "would overwrite" in predict(tmp_path / "out/my clip.mp4", status=1)


def test_colours_hold_still_when_the_scale_jitters_or_something_comes_close(tmp_path):
    with DepthMovie(tmp_path / "a.mp4") as movie:
        for n in range(20):
            inverse_depth = (1.2 if n % 2 else 0.8) / DEPTH
            inverse_depth[:28, :28] *= 1 + 20 * (n == 10)
            movie.add(n / 10, inverse_depth)
        movie.write((127, 191))
    floor = np.array([image[90:100, 90:100].mean() for _, image in decoded(tmp_path / "a.mp4")])
    assert len(floor) == 20 and np.abs(np.diff(floor)).max() < 0.1 * floor.mean()


def test_a_photo_gives_the_same_depth_in_any_encoding(predict, tmp_path):
    grey, exif = Image.fromarray(IMAGE).convert("L"), Image.Exif()
    exif[0x0112] = 8
    grey.convert("RGB").save(tmp_path / "plain.png")
    grey.save(tmp_path / "grey.png")
    grey.convert("RGBA").save(tmp_path / "alpha.png")
    grey.convert("RGB").convert("CMYK").save(tmp_path / "cmyk.tif")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    grey.transpose(Image.Transpose.ROTATE_270).save(tmp_path / "turned.png", exif=exif)
    predict(tmp_path)
    depths = [np.load(file) for file in (tmp_path / "out").glob("*.npy")]
    np.testing.assert_allclose(depths, [depths[0]] * 6, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_000, 60_000])
def test_an_image_past_the_limit_is_refused_from_its_header(predict, tmp_path, side):
    Image.new("L", (1, 1)).save(file := tmp_path / "huge.png")
    data = file.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    file.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    assert "over the limit of 120 million pixels" in predict(file, status=1)


def test_confidence_and_a_cloud_of_the_networks_size(predict, tmp_path):
    (exif := Image.Exif()).get_ifd(0x8769)[0xA405] = 28
    Image.fromarray(IMAGE).save(photo := tmp_path / "a.jpg", exif=exif)
    assert "(from EXIF)" in predict(photo, "--ply", "--confidence")
    found = np.load(tmp_path / "out/a.confidence.npy")
    assert found.shape == SIZE and 0 <= found.min() < found.max() <= 1
    assert 0.2 * 64**2 < len(cloud(tmp_path / "out/a.ply")[0]) < 64**2
    predict(photo, "--confidence")  # its own files are no obstacle


def test_confidence_is_low_where_the_mirror_image_disagrees_and_at_edges():
    ours = np.ones((1, 40, 40), "f4")
    ours[:, 30:] = 2
    other = 3 * ours
    other[:, 5:15, :10] *= 1.3
    found = confidence(ours, other, metric=False)[0]
    assert found[10, 5] > 0.8 and found[10, 35] < 0.35 and found[30, 5] < 0.4


def test_a_metric_model_warns_of_an_image_unlike_its_own(cli, tiny_run, tmp_path):
    jaxdepth.recipe(TINY)
    model, usual = jaxdepth.load(tiny_run), frame("test", 0).image
    assert model.record[familiarity.KEY]["reach"] > 0
    # So few random features scatter widely, so the model is given narrower ones to know.
    known = [each.descriptor for each in model.outputs(usual + np.uint8(n) for n in range(8))]
    model.record |= familiarity.summary(np.array(known))
    Image.fromarray(usual).save(tmp_path / "usual.png")
    Image.new("RGB", (64, 64), "red").save(tmp_path / "strange.png")
    images = (tmp_path / "usual.png", tmp_path / "strange.png")
    printed = cli("predict", model.save(tmp_path / "m"), *images, "--out", tmp_path / "out")
    assert f"1 of the images, first in {images[1]}, are unlike" in printed


def test_a_model_keeps_its_lens_and_answers_on_the_users_own_pixels(cli, tiny_run, tmp_path):
    jaxdepth.recipe(TINY)
    plain, camera = jaxdepth.load(tiny_run), Camera(CAMERA, SIZE, "given", (0.1, 0, 0, 0), True)
    (model := jaxdepth.load(tiny_run)).record["cameras"] = {"a": camera.to_json()}
    lens = Lens(model.cameras["a"])
    expected = lens.distort(plain.predict(lens.undistort(IMAGE)))
    np.testing.assert_allclose(model.predict(IMAGE), expected, 1e-5)
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    words = ("predict", model.save(tmp_path / "m"), tmp_path / "a.png", "--out", tmp_path / "out")
    assert "were undistorted" in cli(*words, "--ply")
    np.testing.assert_allclose(np.load(tmp_path / "out/a.npy"), expected, 1e-5)
    cli(*words, "--fov", "60")
    np.testing.assert_allclose(np.load(tmp_path / "out/a.npy"), plain.predict(IMAGE), 1e-5)
