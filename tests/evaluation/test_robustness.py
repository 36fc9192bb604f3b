"""Scoring under corruptions, on KITTI-C's download, and on DENSE."""

import json
import shutil

import fake_rgbd
import numpy as np
import pytest
from fake_kitti import DRIVE
from made_up_models import made_up_model, small_networks  # noqa: F401

import jaxdepth
from jaxdepth.evaluation.robustness import BASELINE_DEE, summarise
from jaxdepth.formats.images import read_image

SOME = ("--corruptions", "snow,fog", "--severities", "5,1")


@pytest.fixture
def score(cli, tmp_path):
    """Run `jaxdepth evaluate`, and return its JSON."""

    def call(*words):
        cli("evaluate", *words, "--json", tmp_path / "s.json")
        return json.loads((tmp_path / "s.json").read_text())

    return call


@pytest.fixture
def model(tmp_path):
    return made_up_model().save(tmp_path)


def test_the_published_baseline_gets_its_published_mce_and_mrr():
    cells = {
        name: {str(severity): {"abs_rel": dee, "delta1": 1 - dee} for severity in range(1, 6)}
        for name, dee in BASELINE_DEE.items()
    }
    result = summarise({"abs_rel": 0.115, "delta1": 0.877}, cells, seen=())
    assert (result["mce"], result["mrr"]) == pytest.approx((100, 84.46), abs=0.01)
    assert result["full_suite"] and "seen" not in result

    some = {"fog": cells["fog"], "snow": cells["fog"]}
    result = summarise({"abs_rel": 0.0, "delta1": 1.0}, some, seen=("fog", "dark"))
    assert (result["seen"]["corruptions"], result["unseen"]["corruptions"]) == (["fog"], ["snow"])
    assert result["unseen"]["mce"] == pytest.approx(100 * 0.155 / 0.511)
    assert result["mrr"] == pytest.approx(84.5) and not result["full_suite"]


@pytest.mark.slow
def test_a_model_another_tool_and_the_download_score_alike_on_the_same_pixels(
    cli, score, model, kitti, tmp_path
):
    data = ("--data", f"kitti:{kitti}")
    out = tmp_path / "frames"
    ours = score(model, *data, *SOME)
    assert {name: list(row) for name, row in ours["corruptions"].items()} == {
        "snow": ["1", "5"],
        "fog": ["1", "5"],
    }
    cells = [cell["abs_rel"] for row in ours["corruptions"].values() for cell in row.values()]
    assert len({ours["abs_rel"], *cells}) == 5
    alone = score(model, *data, "--corruptions", "snow", "--severities", "5")
    assert alone["corruptions"]["snow"]["5"]["abs_rel"] == pytest.approx(cells[1], rel=1e-6)

    cli("corrupt", *data, *SOME, "--out", out)
    assert (out / "frames.txt").read_text() == f"{DRIVE} 0 l\n{DRIVE} 7 l\n"
    assert "another split" in cli("corrupt", *data, *SOME, "--split=val", "--out", out, status=1)
    predictor = jaxdepth.load(model)
    for folder in ("clean", "snow/1", "snow/5", "fog/1", "fog/5"):
        files = sorted((out / folder).iterdir())
        np.save(out / f"{folder}.npy", list(predictor.inverse_depths(map(read_image, files))))
        stored = kitti / "kitti_c" / folder / "kitti_data" / DRIVE / "image_02/data"
        stored.mkdir(parents=True)
        for file, number in zip(files, (0, 7), strict=True):
            shutil.copy(file, stored / f"{number:010d}.png")
    theirs = score("--disparities", out, *data, *SOME)
    download = score(model, "--data", f"kitti_c:{kitti / 'kitti_c'}")
    for key in ("abs_rel", "corrupted_abs_rel", "mce", "mrr"):
        assert (theirs[key], download[key]) == pytest.approx((ours[key],) * 2, rel=1e-5)

    moved = f"kitti_c:{shutil.move(kitti / 'kitti_c', tmp_path / 'c')}"
    assert "raw=KITTI_FOLDER" in cli("evaluate", model, "--data", moved, status=1)
    next((tmp_path / "c/fog/5").rglob("*7.png")).unlink()
    damaged = f"{moved},raw={kitti}"
    assert "0000000007.png is missing" in cli("evaluate", model, "--data", damaged, status=1)
    assert "0000000007.png is missing" in cli("inspect", damaged)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--corruptions snwo", "Did you mean 'snow'"),
        ("--corruptions snow --severities 0,6", "numbers from 1 to 5"),
        ("--severities 1", "needs --corruptions"),
        ("--corruptions snow", "takes a folder of clean.npy"),
        ("--corruptions all", "pip install --no-deps imagecorruptions-imaug"),
    ],
)
def test_a_bad_choice_of_corruptions_is_explained(cli, monkeypatch, flags, message):
    monkeypatch.setattr("jaxdepth.evaluation.corruptions.weather.find_spec", lambda name: None)
    words = ("--disparities", "d.npy", "--data", "synthetic", *flags.split())
    assert message in cli("evaluate", *words, status=1)


@pytest.fixture
def dense(tmp_path):
    """A DENSE folder with one frame in each weather."""
    root = tmp_path / "dense"
    for n, name in enumerate(("test_clear_day", "light_fog_day", "dense_fog_day", "rain")):
        stem = f"2018-02-03_20-48-35_0040{n}"
        fake_rgbd.save(root / "cam_stereo_left_lut" / f"{stem}.png", fake_rgbd.IMAGES[n % 2])
        for echo, factor in (("last", 12), ("strongest", 6)):
            folder = root / f"lidar_hdl64_{echo}_stereo_left"
            folder.mkdir(exist_ok=True)
            np.savez_compressed(folder / stem, factor * fake_rgbd.DEPTHS[n % 2])
        (root / "splits").mkdir(exist_ok=True)
        line = f"\ufeff2018-02-03_20-48-35,0040{n}\r\n\r\n"
        (root / "splits" / f"{name}.txt").write_bytes(line.encode())
    return root


def test_dense_has_our_three_splits_and_names_its_protocol(cli, score, dense, tmp_path):
    for split, count in {"test": 1, "clear": 1, "fog": 2, "rain": 1}.items():
        assert len(jaxdepth.examples(f"dense:{dense}", split)) == count
    truth = fake_rgbd.DEPTHS[0]
    (example,) = jaxdepth.examples(f"dense:{dense}", "clear")
    np.testing.assert_allclose(example["depth"], 12 * truth, rtol=1e-6)
    np.save(tmp_path / "d.npy", 1 / np.maximum(truth, 0.1)[None])
    words = ("--disparities", tmp_path / "d.npy", "--data", f"dense:{dense},echo=strongest")
    result = score(*words)
    assert result["abs_rel"] < 1e-5 and "strongest echo" in result["protocol"]["note"]
    assert score(*words, "--align", "none")["abs_rel"] == pytest.approx(5 / 6)

    (dense / "splits/rain.txt").write_text("not a frame")
    assert "rain.txt, line 1" in cli("evaluate", *words, status=1)
    shutil.rmtree(dense / "splits")
    assert "SeeingThroughFog" in cli("evaluate", *words, status=1)
