"""`jaxdepth benchmark`, and the advice to pack. No test here depends on how fast anything is."""

import json

import pytest
from commands import TINY

import jaxdepth
from jaxdepth.training import speed
from jaxdepth.training.config.schema import typed
from jaxdepth.training.health import Health
from jaxdepth.training.trainer import Trainer


@pytest.mark.slow
def test_the_figures_fit_each_other_and_a_wrong_step_is_caught(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(speed, "_SECONDS", 0.01)
    words = ("benchmark", TINY, "--json", file := tmp_path / "speed.json")
    cli(*words, "--data", f"made:{tmp_path}")
    found = json.loads(file.read_text())
    assert found["agrees"] and found["examples_per_second"] == 4 / found["step_seconds"]
    slower = found["loader_examples_per_second"] < found["examples_per_second"]
    assert found["limit"] == ("loader" if slower else "step")

    advance = Trainer.advance
    monkeypatch.setattr(
        Trainer, "advance", lambda self, b: advance(self, (b[0] | {"depth": 2 * b[0]["depth"]},))
    )
    assert "does not agree" in cli(*words, status=1)
    assert "loader_examples_per_second" not in json.loads(file.read_text())


@pytest.mark.parametrize(("waited", "count"), [(1, 0), (6, 1)])
def test_waiting_for_data_brings_one_hint(waited, count):
    said = []
    health = Health(typed(jaxdepth.recipe("fast")), said.append)
    for _ in range(12):
        health.check_loader(10, waited)
    assert [line.endswith("--out DIR height=96 width=320") for line in said] == [True] * count
