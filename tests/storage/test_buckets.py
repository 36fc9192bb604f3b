"""Work folders and data in a bucket. fsspec's `memory://` stands in for one."""

import json
import uuid

import fake_rgbd
import numpy as np
import pytest
from commands import TINY, logged, tiny_words
from upath import UPath

import jaxdepth
from jaxdepth.data.specs import open_dataset
from jaxdepth.runtime.locations import location
from jaxdepth.storage.buckets import Mirror


@pytest.fixture
def bucket():
    yield (root := UPath(f"memory://{uuid.uuid4().hex}"))
    root.fs.rm(root.path, recursive=True)


def upload(folder, bucket):
    for file in filter(lambda path: path.is_file(), folder.rglob("*")):
        (bucket / file.relative_to(folder).as_posix()).write_bytes(file.read_bytes())


@pytest.mark.parametrize(
    "writer",
    [
        *("densedepth", "bts", "nyu_mat", "fastdepth", "sunrgbd", "diode", "ibims_mat"),
        *("ibims_png", "tum", "own_folders", "own_list"),
    ],
)
def test_labelled_frames_read_as_from_a_disk(writer, bucket, tmp_path):
    spec = getattr(fake_rgbd, writer)(tmp_path)
    upload(tmp_path, bucket)
    far, near = (
        open_dataset(s).labelled("test") for s in (spec.replace(str(tmp_path), str(bucket)), spec)
    )
    assert far.names == near.names
    np.testing.assert_equal(list(far), list(near))


def test_kitti_reads_as_from_a_disk(clean_kitti, bucket):
    upload(clean_kitti, bucket)
    far, near = (open_dataset(f"kitti:{root}") for root in (bucket, clean_kitti))
    np.testing.assert_equal(far.triplets((32, 64))[3], near.triplets((32, 64))[3])
    np.testing.assert_equal(far.labelled("test")[1], near.labelled("test")[1])


def test_a_run_stops_resumes_and_is_scored_in_a_bucket(cli, tiny_run, bucket, tmp_path):
    workdir, data = bucket / "my run", ("--data", f"made:{tmp_path}")
    cli(*tiny_words(tmp_path, fault="SIGTERM"), "--workdir", workdir, status=143)
    (workdir / "checkpoints/16/model/d/half").write_text("an upload that was cut off")
    assert "Resuming after step" in cli(*tiny_words(tmp_path), "--workdir", workdir)
    assert logged(workdir) == logged(tiny_run)
    stored = {path.parent.parent.name for path in workdir.glob("checkpoints/*/record/metadata")}
    assert stored == {path.name for path in tiny_run.glob("checkpoints/*")}
    assert not (workdir / "checkpoints/16/model/d/half").exists()

    cli("evaluate", workdir, *data, "--split", "val", "--json", bucket / "s.json")
    assert json.loads((bucket / "s.json").read_text())["rmse"] == logged(tiny_run)[-1]["val_rmse"]
    assert list(workdir.glob("scores/24-*"))
    cli("report", workdir, "--out", tmp_path / "r.html")
    assert "(val)" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_a_search_resumes_from_a_bucket(cli, bucket, tmp_path):
    words = ("search", TINY, "--data", f"made:{tmp_path}", "--workdir", bucket, "steps=2")
    cli(*words, "--trials", 1)
    printed = cli(*words, "--trials", 2)
    assert "Trial 0" not in printed and f"Best: {bucket}/trials/" in printed
    assert len((bucket / "trials.csv").read_text().splitlines()) == 3


def test_the_newest_trainer_owns_the_folder_and_other_files_are_safe(bucket, tmp_path):
    bucket = location(bucket)
    first = Mirror(bucket / "run", tmp_path / "a")
    first.publish()
    Mirror(bucket / "run", tmp_path / "b").publish()
    with pytest.raises(jaxdepth.InputError, match="taken over"):
        first.publish()
    (bucket / "photos/a.jpg").write_text("mine")
    with pytest.raises(jaxdepth.InputError, match="neither empty nor a work folder"):
        Mirror(bucket / "photos", tmp_path / "c")
