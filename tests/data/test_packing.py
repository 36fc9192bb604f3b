"""A pack against its source, and against damage."""

import json
import shutil
import tarfile
import uuid

import fake_rgbd
import numpy as np
import pytest
from commands import logged, tiny_words
from fake_kitti import scan_file
from fake_video import FOV, walk, write_video
from stored_runs import ARCHIVES
from tiny_recipe import frame

import jaxdepth
from jaxdepth.data import packing
from jaxdepth.data.specs import open_dataset
from jaxdepth.training.config.schema import typed
from jaxdepth.training.plan import plan_data
from jaxdepth.training.run_record import describe_run

SIZE = ("height=64", "width=96")


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(packing, "SHARD_EXAMPLES", 3)


@pytest.fixture
def packed(cli, clean_kitti, tmp_path):
    words = ("pack", f"kitti:{clean_kitti}", "--out", tmp_path / "pack", *SIZE)
    cli(*words)
    return tmp_path / "pack", words


@pytest.mark.parametrize("kind", ["kitti", "video", "labels", "bucket"])
def test_a_pack_gives_its_sources_examples_scores_and_record(cli, clean_kitti, tmp_path, kind):
    recipe, spec, out = "video", f"kitti:{clean_kitti},camera_height=1.6", tmp_path / "pack"
    if kind == "video":
        spec = f"{write_video(tmp_path / 'walk.mp4', walk())},fov={FOV},camera_height=1.5"
    if kind == "labels":
        recipe, spec = "regression", fake_rgbd.densedepth(tmp_path)
    if kind == "bucket":
        out = f"memory://{uuid.uuid4().hex}/pack"
    cli("pack", spec, "--out", out, *SIZE)
    settings = typed(jaxdepth.recipe(recipe, SIZE))
    theirs, ours = (plan_data(settings, each) for each in (spec, f"packed:{out}"))
    assert list(ours.sources[0].examples.names) == list(theirs.sources[0].examples.names)
    np.testing.assert_equal(list(ours.sources[0].examples), list(theirs.sources[0].examples))
    for a, b in zip(ours.validation, theirs.validation, strict=True):
        np.testing.assert_equal([list(a.frames), a.scoring], [list(b.frames), b.scoring])
    records = [describe_run(plan, contents=True) for plan in (ours, theirs)]
    assert records[0]["data"].pop("packed_from") == spec
    records[0]["data"]["train"] = spec
    assert records[0] == records[1]


def test_video_with_only_some_of_its_scans_is_packed_and_says_so(cli, kitti, tmp_path):
    number = int((kitti / "splits/train_files.txt").read_text().split()[1])
    scan_file(kitti, number).unlink()
    printed = cli("pack", f"kitti:{kitti}", "--out", tmp_path / "pack", *SIZE)
    assert "no training labels" in printed and scan_file(kitti, number).name in printed
    pack = open_dataset(f"packed:{tmp_path / 'pack'}")
    assert len(pack.triplets((64, 96))) and not pack.has_labels("train")


def test_a_stopped_pack_does_not_open_and_goes_on_where_it_was(cli, packed, monkeypatch):
    folder, words = packed
    whole = {file.name: file.read_bytes() for file in folder.iterdir()}
    shutil.rmtree(folder)
    written, write = [], packing._write_shard

    def stopping(*arguments):
        if len(written) == 1:
            written.append(None)
            raise KeyboardInterrupt
        written.append(write(*arguments))

    monkeypatch.setattr(packing, "_write_shard", stopping)
    cli(*words, status=130)
    assert "repeat its command" in cli("inspect", f"packed:{folder}", status=1)
    cli(*words)
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == whole
    assert len(written) == len(whole)  # each shard once, and the stop


def test_a_missing_or_damaged_shard_is_named_and_can_be_mended(cli, packed):
    folder, words = packed
    shard, spec = folder / "triplets-00000.array_record", f"packed:{folder}"
    content = bytearray(shard.read_bytes())
    content[2000] ^= 1
    shard.write_bytes(content)
    assert f"{shard} is damaged" in cli("inspect", spec, "--strict", status=1)
    shard.write_bytes(content[:-9])
    with pytest.raises(jaxdepth.InputError, match=r"00000\.array_record has"):
        open_dataset(spec).triplets((64, 96))
    shard.unlink()
    assert f"{shard} is missing" in cli("inspect", spec)
    cli(*words)
    cli("inspect", spec, "--strict")


def test_another_size_is_refused_in_training_and_replaces_no_pack_unasked(cli, packed):
    folder, words = packed
    with pytest.raises(jaxdepth.InputError, match="packed with height=64 width=96"):
        plan_data(typed(jaxdepth.recipe("fast")), f"packed:{folder}")
    assert plan_data(typed(jaxdepth.recipe("video")), f"packed:{folder}").settings.run.width == 96
    assert "add --overwrite" in cli(*words, "width=64", status=1)
    cli(*words, "width=64", "--overwrite")
    assert open_dataset(f"packed:{folder}").triplets((64, 64))[0]["frames"].shape == (3, 64, 64, 3)
    manifest = json.loads((folder / "pack.json").read_text()) | {"format_version": 99}
    (folder / "pack.json").write_text(json.dumps(manifest))
    assert "Upgrade jaxdepth" in cli("inspect", f"packed:{folder}", status=1)


def test_a_stored_pack_reads_as_it_did(tmp_path):
    with tarfile.open(ARCHIVES / "pack_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    pack = open_dataset(f"packed:{tmp_path}/pack")
    assert pack.inspect()["problems"] == [] and list(pack.labelled("val").names) == [
        "val 0",
        "val 1",
    ]
    np.testing.assert_equal(list(pack.labelled("train")), [frame("train", n) for n in range(3)])
    np.testing.assert_equal(pack.labelled("val")[1], frame("val", 1))


@pytest.mark.slow
def test_a_run_resumes_bit_for_bit_with_other_workers(cli, tiny_run, tmp_path):
    cli(*tiny_words(tmp_path, fault="SIGTERM"), status=143)
    assert "Resuming after step" in cli(*tiny_words(tmp_path, "data.workers=2"))
    assert logged(tmp_path / "run") == logged(tiny_run)
