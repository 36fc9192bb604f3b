"""A run resumes on the data that it began on, wherever that has moved, and on no other."""

import shutil

import fake_rgbd
import numpy as np
import pytest
from commands import TINY
from fake_video import pose, walk, write_video

import jaxdepth
from jaxdepth.data import contents
from jaxdepth.training.config.schema import typed
from jaxdepth.training.plan import plan_data
from jaxdepth.training.run_record import describe_run, resume_step, write_record


def record(recipe, spec, *settings):
    plan = plan_data(typed(jaxdepth.recipe(recipe, settings)), spec)
    return describe_run(plan, contents=True)


def begun(workdir, first, release="today's"):
    """A function that resumes that run, and returns the refusal if there is one."""
    if release == "first":
        first["data"].pop("contents")
        del first["settings"]["data"]["may_change"]
    write_record(workdir, first)
    (workdir / "checkpoints/1").mkdir(parents=True)

    def resume(*arguments):
        try:
            return resume_step(workdir, record(*arguments))
        except jaxdepth.InputError as error:
            return str(error)

    return resume


@pytest.mark.parametrize("release", ["today's", "first"])
def test_video_options(tmp_path, release):
    clip = write_video(tmp_path / "here/walk.mp4", walk(5))
    for name, step in (("poses", 0.25), ("longer", 0.5)):
        np.savetxt(tmp_path / f"here/{name}.txt", [pose(n, step).ravel() for n in range(5)])
    spec = f"{clip},fov=65,poses={tmp_path}/here/poses.txt,camera_height=130"
    resume = begun(tmp_path / "run", record("video", spec), release)
    assert "camera_height was 130 and is now 1.3" in resume("video", spec.replace("=130", "=1.3"))
    assert "poses changed" in resume("video", spec.replace("poses.txt", "longer.txt"))
    assert "unit was not given and is now cm" in resume("video", f"{spec},unit=cm")
    shutil.move(tmp_path / "here", tmp_path / "there")
    assert resume("video", spec.replace("here/", "there/").replace("=130", "=130.0m")) == 1


@pytest.mark.parametrize("release", ["today's", "first"])
def test_label_options(tmp_path, release):
    spec = fake_rgbd.own_folders(tmp_path / "here")
    resume = begun(tmp_path / "run", record("regression", spec), release)
    assert "unit was mm and is now cm" in resume("regression", spec.replace("=mm", "=cm"))
    assert "max_depth was not given and is now 5" in resume("regression", f"{spec},max_depth=5")
    shutil.move(tmp_path / "here", tmp_path / "there")
    assert resume("regression", f"rgbd:{tmp_path}/there,max_depth=80,unit=0.001") == 1


@pytest.mark.parametrize(
    ("file", "content", "named"),
    [
        ("depth/day 1/frame.1.png", fake_rgbd.steps(fake_rgbd.DEPTHS[0], 1000), "labels"),
        ("images/day 1/frame.1.JPG", fake_rgbd.IMAGES[0], "images"),
    ],
)
def test_a_file_changed_in_place(tmp_path, file, content, named):
    spec = fake_rgbd.own_folders(tmp_path)
    resume = begun(tmp_path / ".run", record("regression", spec))
    fake_rgbd.save(tmp_path / file, content)
    assert f"the data's {named} changed" in resume("regression", spec)
    assert resume("regression", spec, "data.may_change=true") == 1


def test_a_users_reader_is_known_by_what_it_gives(tmp_path, monkeypatch):
    resume = begun(tmp_path / "run", record(TINY, f"made:{tmp_path}"))
    assert resume(TINY, f"made:{tmp_path},after=99") == 1
    monkeypatch.setattr(np, "kron", lambda a, b, kron=np.kron: 1.5 * kron(a, b))
    assert "image and depth changed" in resume(TINY, f"made:{tmp_path}")


def test_fingerprints_are_the_same_for_any_number_of_processes_and_sample_big_files(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(contents, "_BUDGET", 0)
    files = [tmp_path / str(n) for n in range(5)]
    for n, file in enumerate(files):
        file.write_bytes(bytes([n]) * 50_000)

    def found(parts):
        shares = [contents.fingerprints({"a": files}, (part, parts)) for part in range(parts)]
        return contents.combine(shares)

    assert (before := found(1)) == found(3)
    files[2].write_bytes(bytes([2]) * 49_999 + b"x")
    assert found(1) != before
