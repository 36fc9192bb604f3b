"""No command replaces a file of the user's under a name that it derived, or leaves a torn one."""

import json
import resource
import tarfile
from pathlib import Path

import fake_rgbd
import numpy as np
import pytest
from commands import ROOT, TINY
from fake_video import shot, walk, write_video
from PIL import Image

from jaxdepth import InputError
from jaxdepth.formats import marked
from jaxdepth.inference.file_names import find_inputs
from jaxdepth.inference.ownership import Outputs
from jaxdepth.runtime.writing import whole_file
from jaxdepth.storage.model_file import model_file

STORED = ROOT / "tests/stored"
MODEL = (STORED / "model_1.safetensors", "--extend", TINY)
EVERYTHING = ("--ply", "--png16", "mm", "--features")
IMAGE, DEPTH = shot(0)


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def earlier(tmp_path):
    """`inputs/`, and the `outputs/` that the first release's `predict` made of them."""
    with tarfile.open(STORED / "predictions_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


USERS = {
    "a.png": lambda file: fake_rgbd.save(file, fake_rgbd.steps(DEPTH, 1000)),
    "a.npy": lambda file: fake_rgbd.save(file, DEPTH.astype("f4")),
    "a_16bit.png": lambda file: fake_rgbd.save(file, fake_rgbd.steps(DEPTH[:32, :48], 1000)),
    "a_structure.png": lambda file: fake_rgbd.save(file, IMAGE),
    "a.ply": lambda file: fake_rgbd.save(file, "ply\nend_header\n"),
    "clip.mp4": lambda file: write_video(file, walk(3)),
}


@pytest.mark.parametrize("name", [*USERS, "clip/000001.npy"])
def test_predict_stops_at_a_users_file_before_any_work(cli, earlier, name):
    out = earlier / ("outputs" if name in USERS else "new")
    USERS.get(name, USERS["a.npy"])(out / name)
    before = snapshot(out)
    printed = cli("predict", "no model", earlier / "inputs", "--out", out, *EVERYTHING, status=1)
    assert "jaxdepth did not write it" in printed and "--overwrite" in printed
    assert not Outputs()(out / name) and snapshot(out) == before


def test_predict_replaces_its_own_outputs_of_any_release_and_others_when_told(cli, earlier):
    out = earlier / "outputs"
    words = ("predict", *MODEL, earlier / "inputs", "--out", out, *EVERYTHING)
    depth = np.load(out / "a.npy")
    cli(*words)
    assert len(snapshot(out)) == 18 and all(map(Outputs(), snapshot(out)))
    assert all(marked.is_marked(file) for file in snapshot(out) if file.suffix != ".mp4")
    np.testing.assert_allclose(np.load(out / "a.npy", mmap_mode="r"), depth, rtol=1e-4)
    USERS["a.png"](out / "a.png")
    assert "Wrote 2 of 2" in cli(*words, "--overwrite") and marked.is_marked(out / "a.png")
    again = ("predict", *MODEL, out / "a.png", "--out", out, "--overwrite")
    assert "would overwrite the input" in cli(*again, status=1)


def test_sub_folders_are_counted_or_read_and_outputs_are_no_inputs(tmp_path):
    for name in ("a.jfif", "b.avif", "day/c.HEIC", "day/deep/d.jpg", "out/a.png", "e.dng"):
        fake_rgbd.save(tmp_path / name, "")
    wanted, notes = find_inputs([tmp_path], tmp_path / "out")
    assert list(wanted.values()) == ["a", "b"]
    assert "2 in day/" in notes[0] and "--recursive" in notes[0] and "(e.dng)" in notes[1]
    wanted, notes = find_inputs([tmp_path], tmp_path / "out", recursive=True)
    assert list(wanted.values()) == ["a", "b", "day/c", "day/deep/d"] and len(notes) == 1


def test_export_and_import_spare_a_users_model_in_a_folder_but_not_a_named_file(cli, tmp_path):
    (theirs := tmp_path / "model.safetensors").write_text("theirs")
    words = ("export", *MODEL, "--format", "safetensors", "--out")
    assert "did not write it" in cli(*words, tmp_path, status=1)
    assert "did not write it" in cli("import", "monodepth2", "x", "--out", tmp_path, status=1)
    assert theirs.read_text() == "theirs"
    cli(*words, theirs)
    assert model_file(tmp_path) == theirs
    for kind in ("onnx", "stablehlo"):
        (tmp_path / f"model.{kind}").write_text("theirs")
        assert "did not write" in cli(
            "export", *MODEL, "--format", kind, "--out", tmp_path, status=1
        )


def test_corrupt_spares_a_users_frames_and_repeats_over_its_own(cli, tmp_path):
    words = ("corrupt", "--data", fake_rgbd.own_folders(tmp_path), "--out", tmp_path / "out")
    words += ("--corruptions", "contrast", "--severities", "1")
    fake_rgbd.save(file := tmp_path / "out/clean/000001.png", IMAGE)
    assert "did not write it" in cli(*words, status=1) and len(snapshot(tmp_path / "out")) == 1
    cli(*words, "--overwrite")
    Image.fromarray(IMAGE).save(file, compress_level=1)  # as the first release wrote it
    cli(*words)
    assert marked.is_marked(file)


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (["demo"], "demo.png"),
        (["search", "regression", "--data", "synthetic"], "trials.csv"),
        (["train", "regression", "--data", "synthetic"], "config.json"),
    ],
)
def test_a_work_folder_with_a_users_file_is_refused(cli, tmp_path, words, name):
    (tmp_path / name).write_text(text := json.dumps({"format_version": 1}))
    assert "jaxdepth did not write" in cli(*words, "--workdir", tmp_path, status=1)
    assert (tmp_path / name).read_text() == text


def test_a_failed_write_names_the_file_and_leaves_the_old_one(tmp_path):
    marked.save_npy(file := tmp_path / "a.npy", DEPTH[:4])
    before, limits = snapshot(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(InputError, match=r"Cannot write .*a\.npy: it is larger"):
            marked.save_npy(file, DEPTH)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert snapshot(tmp_path) == before


def test_a_named_link_or_pipe_is_written_through(tmp_path):
    (link := tmp_path / "link.json").symlink_to(tmp_path / "real.json")
    for file in (link, Path("/dev/null")):
        with whole_file(file) as draft:
            draft.write_text("new")
    assert link.is_symlink() and link.read_text() == "new" and Path("/dev/null").is_char_device()
