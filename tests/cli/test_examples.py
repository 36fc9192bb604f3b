"""Every file in `examples/`, on a tiny network."""

import json
import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
from commands import ROOT, TINY, logged
from tiny_recipe import frame

import jaxdepth

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"
SMALL = ("encoder.name=tiny", "encoder.weights=random", "height=64", "width=64", "batch_size=2")
ENCODER = ("--extend", EXAMPLES / "custom_encoder.py")


def losses(text):
    return [float(line.split()[-1]) for line in text.splitlines()]


@pytest.fixture
def script(monkeypatch, capsys):
    def call(name, *words):
        monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
        runpy.run_path(str(EXAMPLES / name))
        return capsys.readouterr().out

    return call


def test_a_custom_loss_takes_its_constant_from_the_command_line(cli, tmp_path):
    for width in (1, 100):
        where = ("--data", "synthetic", "--workdir", tmp_path / str(width), *ENCODER, *SMALL)
        cli(
            "train",
            EXAMPLES / "custom_loss.py",
            *where,
            "steps=1",
            "eval_every=0",
            f"loss.width={width}",
        )
    assert logged(tmp_path / "1")[0]["cauchy"] > 10 * logged(tmp_path / "100")[0]["cauchy"] > 0


def test_a_custom_term_joins_the_loss(cli, tmp_path):
    where = ("--data", "synthetic", "--workdir", tmp_path, *ENCODER, *SMALL, "eval_every=0")
    cheap = ("steps=1", "view_synthesis.levels=1", "pose.downscale=4")
    cli("train", EXAMPLES / "custom_term.py", *where, *cheap, "loss.sky=2")
    (line,) = logged(tmp_path)
    assert line["loss"] == pytest.approx(line["photometric"] + line["smoothness"] + 2 * line["sky"])


def test_custom_data_and_a_custom_encoder_are_scored_with_their_files(
    cli, tiny_run, tmp_path, monkeypatch
):
    for n in range(3):
        np.savez(tmp_path / f"{n}.npz", **frame("val", n)._asdict())
    monkeypatch.setattr("jaxdepth.models.encoders.registry.ENCODERS", {})
    words = ("evaluate", tiny_run / "checkpoints/24", "--data", f"npz:{tmp_path}")
    words += ("--extend", EXAMPLES / "custom_data.py")
    assert "give that file to --extend" in cli(*words, status=1)
    monkeypatch.undo()
    assert f"{logged(tiny_run)[-1]['val_abs_rel']:.4f}" in cli(*words, *ENCODER)
    with pytest.raises(jaxdepth.InputError, match="is taken"):
        jaxdepth.extend.add_data("kitti", print)


def test_the_loops_under_jit_vmap_and_pmap_follow_train(script, cli, tmp_path):
    settings = (TINY, "steps=3", "eval_every=0", "encoder.frozen=true", "decoder.normalise=false")
    cli("train", *settings, "--data", "synthetic", "--workdir", tmp_path)
    expected = pytest.approx([line["loss"] for line in logged(tmp_path)], rel=1e-4)
    assert losses(script("jit_loop.py", *settings)) == expected

    rows = [line.split()[1:] for line in script("vmap_constants.py", *settings).splitlines()]
    narrow, middle, wide = np.array(rows, float).T
    assert narrow.tolist() == expected and narrow[0] > middle[0] > wide[0]

    two = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    words = [sys.executable, EXAMPLES / "pmap_loop.py", *settings]
    assert losses(subprocess.check_output(words, env=two, text=True)) == expected


def test_fine_tuning_starts_where_the_model_ended(script, tiny_run, tmp_path):
    script("fine_tune.py", tiny_run, f"made:{tmp_path}", tmp_path / "run", TINY, "steps=1")
    (first,) = logged(tmp_path / "run")
    assert first["loss"] < 0.6 * logged(tiny_run)[0]["loss"]
    assert first["learning_rate"] == pytest.approx(3e-4)


def test_a_custom_decoder_has_keys_of_its_own_and_loads_again(cli, tmp_path):
    where = ("--data", "synthetic", "--workdir", tmp_path, *ENCODER, *SMALL, "eval_every=0")
    cli("train", EXAMPLES / "custom_decoder.py", *where, "steps=1", "decoder.width=7")
    assert jaxdepth.load(tmp_path).params["decoder.head.kernel"].shape == (7, 1)


def test_a_term_trains_its_own_parameters_on_the_teachers_features(cli, tmp_path):
    where = ("--data", "synthetic", "--workdir", tmp_path, *ENCODER, *SMALL, "eval_every=0")
    alone = ("loss.photometric=0", "loss.smoothness=0", "encoder.frozen=true", "learning_rate=0.03")
    teacher = ("teacher.name=tiny", "teacher.weights=random", "steps=20", "log_every=1")
    cli("train", EXAMPLES / "teacher_term.py", *where, *alone, *teacher)
    assert logged(tmp_path)[-1]["mimic"] < 0.5 * logged(tmp_path)[0]["mimic"]


def test_an_optax_loop_learns_and_its_result_is_saved_scored_and_exported(script, cli, tmp_path):
    file, data = tmp_path / "tuned.safetensors", f"made:{tmp_path}"
    *steps, score = losses(script("optax_loop.py", data, file, TINY, "decoder.output=log"))
    assert steps[-1] < 0.7 * steps[0]
    assert jaxdepth.evaluate(file, data)["abs_rel"] == pytest.approx(score, abs=1e-6)
    assert "in metres" in cli("export", file, "--format", "onnx", "--out", tmp_path)


def test_the_notebook_runs_and_its_model_learns(monkeypatch, tmp_path):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    names = {}
    for cell in json.loads((EXAMPLES / "tour.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert names["after"] < 0.5 * names["before"] and names["gradients"]["decoder.scale_head.bias"]
    assert logged(names["folder"] / "run")[0]["slopes"] > 0
