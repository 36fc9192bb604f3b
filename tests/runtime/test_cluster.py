"""Real processes on loopback, against one process."""

import collections
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from commands import ROOT, TINY, command, logged, run, tiny_words

import jaxdepth
from jaxdepth.storage.checkpoints import read_item, saved_steps

pytestmark = pytest.mark.slow

VIDEO = """
import jaxdepth
def get_config():
    jaxdepth.recipe({tiny!r})
    config = jaxdepth.recipe("robust", ["height=64", "width=64", "steps=1", "dtype=float32"])
    config.encoder.update(name="tiny", weights="random")
    config.teacher.update(name="tiny", weights="random")
    config.augment.update(adapters_only=False, distort=0.0)
    config.encoder.lora, config.loss = 0, jaxdepth.recipe("structure_resnet18").loss
    config.view_synthesis.levels, config.pose.downscale, config.eval_every = 1, 4, 0
    return config
"""


def devices(count):
    return os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(count)}


def launch(*words, each=1, status=0):
    launcher = [sys.executable, ROOT / "launch/local.py", "-n", "2", "--devices", str(each), "--"]
    options = {"capture_output": True, "text": True, "timeout": 600, "env": devices(each)}
    finished = subprocess.run([*launcher, *command(*words)], **options)
    assert finished.returncode == status, finished.stderr
    assert "Traceback" not in finished.stderr
    return finished.stdout + finished.stderr


def reads(folder, split):
    return [file.read_text().split() for file in sorted(folder.glob(f"reads-{split}-*"))]


def flat(arrays):
    return np.concatenate([np.ravel(arrays[name]) for name in sorted(arrays)])


def test_one_device_four_and_two_processes_take_the_same_step(tmp_path):
    (recipe := tmp_path / "video.py").write_text(VIDEO.format(tiny=str(TINY)))

    def words(name):
        return "train", recipe, "--data", "synthetic", "--workdir", tmp_path / name

    # The C++ kernels round differently, and serve one device only.
    run(*words("one"), env=devices(1) | {"JAXDEPTH_KERNELS": "xla"})
    flags = (f"to={tmp_path / 'hlo'}", "hlo_module_re=train_step", "hlo_as_text")
    dump = {"XLA_FLAGS": " ".join(f"--xla_dump_{flag}" for flag in flags)}
    assert "4 x cpu" in run(*words("four"), env=devices(4) | dump).stderr
    assert launch(*words("two"), "shard=true", each=2).count("4 x cpu") == 1

    (program,) = (file.read_text() for file in tmp_path.glob("hlo/*cpu_after_optimizations.txt"))
    assert " all-reduce(" in program
    assert not any(op in program for op in ("all-gather", "all-to-all", "collective-permute"))
    expected = read_item(tmp_path / "one/checkpoints/1", "training")["mu"]
    statistics = read_item(tmp_path / "one/checkpoints/1", "model")["encoder.norm.var"]
    for name in ("four", "two"):
        assert logged(tmp_path / name)[0] == pytest.approx(logged(tmp_path / "one")[0], rel=1e-4)
        checkpoint = tmp_path / name / "checkpoints/1"
        found = read_item(checkpoint, "training")["mu"]  # a tenth of the gradient
        assert np.linalg.norm(flat(found) - flat(expected)) < 1e-4 * np.linalg.norm(flat(expected))
        # The decoder's is a small sum over pixels, of which rounding moves a few across a kink.
        for network in ("depth.encoder", "depth.decoder", "graph", "texture", "illumination"):
            a, b = (flat({k: x[k] for k in x if k.startswith(network)}) for x in (found, expected))
            assert np.linalg.norm(a - b) < 1e-2 * np.linalg.norm(b), (name, network)
        found = read_item(checkpoint, "model")["encoder.norm.var"]
        np.testing.assert_allclose(found, statistics, rtol=1e-5)


def test_each_of_38_frames_is_scored_once(cli, tiny_run, tmp_path):
    words = (
        "evaluate",
        tiny_run / "checkpoints/16",
        "--data",
        f"made:{tmp_path}",
        "--extend",
        TINY,
    )
    words += ("--corruptions", "fog", "--severities", "3", "--json")
    assert launch(*words, tmp_path / "two.json", each=2).count("on 38 frames") == 1
    assert [set(map(int, share)) for share in reads(tmp_path, "test")] == [
        set(range(n, 38, 2)) for n in (0, 1)
    ]
    run(*words, tmp_path / "four.json", env=devices(4))
    cli(*words, tmp_path / "one.json")
    one, *others = (
        json.loads((tmp_path / f"{n}.json").read_text()) for n in ("one", "two", "four")
    )
    for other in others:
        assert other["blind"] == pytest.approx(one["blind"], rel=1e-4)
        for key in ("count", "abs_rel", "rmse", "delta1", "mce"):
            assert other[key] == pytest.approx(one[key], rel=1e-4)


def test_a_run_moves_from_four_devices_to_two_processes_and_survives_a_dead_one(tiny_run, tmp_path):
    workdir = tmp_path / "run"
    words = command(*tiny_words(tmp_path, "shard=true", fault="SIGTERM"))
    assert subprocess.run(words, env=devices(4)).returncode == 143
    (first,) = saved_steps(workdir)

    printed = launch(*tiny_words(tmp_path, fault="SIGTERM,process=1,after=16"), status=143)
    assert f"Resuming after step {first}" in printed
    assert (second := saved_steps(workdir)[-1]) == logged(workdir)[-1]["step"] > first

    printed = launch(*tiny_words(tmp_path, fault="SIGKILL,process=1,after=16"), status=137)
    assert "another process has died" in printed and saved_steps(workdir)[-1] >= second

    for file in tmp_path.glob("reads-*"):
        file.unlink()
    left = 24 - saved_steps(workdir)[-1]
    launch(*tiny_words(tmp_path))
    assert all(2 * left <= len(share) <= 2 * left + 10 for share in reads(tmp_path, "train"))
    assert collections.Counter(line["step"] for line in logged(workdir)) == dict.fromkeys(
        range(1, 25), 1
    )
    for found, expected in zip(logged(workdir), logged(tiny_run), strict=True):
        assert found["loss"] == pytest.approx(expected["loss"], rel=2e-3)
    assert found["val_rmse"] == pytest.approx(expected["val_rmse"], rel=1e-2)


def test_two_processes_search_as_one_worker(tmp_path):
    where = ("--data", f"made:{tmp_path}", "--workdir", tmp_path / "search", "--trials", 2)
    printed = launch("search", TINY, *where, "steps=2")
    assert [printed.count(f"Trial {n}:") for n in range(3)] == [1, 1, 0]
    assert (tmp_path / "search/trials.csv").read_text().count("finished") == 2


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("JAXDEPTH_COORDINATOR", "127.0.0.1:1", "needs JAXDEPTH_PROCESSES"),
        ("JAXDEPTH_CLUSTER", "yes", "must be auto, slurm"),
    ],
)
def test_a_half_described_cluster_is_refused(monkeypatch, tmp_path, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(jaxdepth.InputError, match=message):
        jaxdepth.train(jaxdepth.recipe("fast"), "synthetic", tmp_path)


def test_a_mixture_resumes_on_two_processes_though_its_shares_do_not_divide(cli, tmp_path):
    def words(name, steps):
        where = ("--data", f"made:{tmp_path}", "--data", "synthetic,weight=3")
        settings = (f"steps={steps}", "optimizer.schedule=constant", "eval_every=0")
        return "train", TINY, *where, "--workdir", tmp_path / name, *settings

    cli(*words("whole", 6))
    cli(*words("moved", 3))
    printed = launch(*words("moved", 6))
    assert "Resuming after step 3" in printed and "does not divide among 2 devices" in printed
    for found, expected in zip(logged(tmp_path / "moved"), logged(tmp_path / "whole"), strict=True):
        assert found == pytest.approx(expected, rel=1e-3)
