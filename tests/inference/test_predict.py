import shutil

import numpy as np
import pytest
from fake_kitti import view
from PIL import Image

import jaxdepth
from jaxdepth.formats.images import read_image
from jaxdepth.training.feature_pictures import NAMES, principal_picture

IMAGE = view(0)[0]


def test_the_command_and_python_agree_and_a_bad_file_stops_nothing(cli, trained, tmp_path):
    folder, out = tmp_path / "my photos", tmp_path / "out"
    folder.mkdir()
    Image.fromarray(IMAGE[:33, :51]).save(folder / "a.bmp")
    Image.fromarray(IMAGE).save(folder / "a.PNG")
    for name in ("0 broken.jpg", "._a.png", "notes.txt"):
        (folder / name).write_text("not an image")
    printed = cli("predict", trained, folder, "--out", out, status=1)
    assert "0 broken.jpg" in printed and "Wrote 2 of 3" in printed and "relative" in printed
    assert sorted(file.name for file in out.iterdir()) == ["a.npy", "a.png", "a_2.npy", "a_2.png"]

    depth = jaxdepth.load(trained).predict(IMAGE)
    assert depth.dtype == np.float32 and depth.shape == IMAGE.shape[:2] and depth.min() > 0
    assert np.load(out / "a.npy").dtype == np.float32
    np.testing.assert_allclose(np.load(out / "a.npy"), depth, rtol=1e-5)
    assert np.load(out / "a_2.npy").shape == Image.open(out / "a_2.png").size[::-1] == (33, 51)


def test_features_are_drawn_at_the_images_size_and_replace_no_other_output(cli, trained, tmp_path):
    for name in ("a.png", "a_texture.png"):
        Image.fromarray(IMAGE).save(tmp_path / name)
    cli("predict", trained, tmp_path, "--out", tmp_path / "out", "--features")
    assert len(list((tmp_path / "out").iterdir())) == 2 * (2 + len(NAMES))
    pictures = [np.asarray(Image.open(tmp_path / f"out/a_{name}.png")) for name in NAMES]
    assert [p.shape for p in pictures] == [IMAGE.shape[:2]] * 4 + [IMAGE.shape]
    assert len({p.tobytes() for p in pictures}) == 5 and all(np.ptp(p) for p in pictures)


def test_a_feature_picture_is_the_clipped_first_component_with_a_fixed_sign():
    rng, ramp = np.random.default_rng(0), np.linspace(0, 1, 1200).reshape(40, 30)
    features = 7 + ramp[..., None] * rng.normal(size=8) + 1e-3 * rng.normal(size=(40, 30, 8))
    for sign in (1, -1):
        expected = np.clip((ramp - 0.05) / 0.9, 0, 1)
        np.testing.assert_allclose(principal_picture(sign * features), expected, atol=5e-3)
    assert not principal_picture(np.ones((4, 4, 2))).any()


def test_a_preview_never_replaces_an_input(cli, trained, tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    assert "would overwrite" in cli("predict", trained, tmp_path, "--out", tmp_path, status=1)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), IMAGE)


def test_rotated_transparent_and_deep_files_read_as_they_look(tmp_path):
    exif, file = Image.Exif(), tmp_path / "a.png"
    exif[0x0112] = 6
    Image.fromarray(np.rot90(IMAGE)).convert("RGBA").save(file, exif=exif)
    np.testing.assert_array_equal(read_image(file), IMAGE)
    Image.fromarray(IMAGE[..., 0].astype(np.uint16) * 257).save(file)
    np.testing.assert_array_equal(read_image(file), IMAGE[..., [0, 0, 0]])


def test_a_float_image_is_refused(trained):
    with pytest.raises(jaxdepth.InputError, match="uint8 RGB"):
        jaxdepth.load(trained).predict(IMAGE / 255)


def test_a_path_without_a_checkpoint_is_explained(cli, trained, tmp_path):
    def message(model):
        return cli("evaluate", model, "--data", "synthetic", status=1)

    assert "does not exist" in message(tmp_path / "nothing")
    assert "holds no checkpoint" in message(tmp_path)
    for name in ("config.json", "metrics.jsonl"):
        shutil.copy(trained / name, tmp_path)
    assert "no checkpoint yet" in message(tmp_path)
    shutil.copytree(trained / "checkpoints/12/record", tmp_path / "checkpoints/12/record")
    assert "damaged or incomplete" in message(tmp_path)
