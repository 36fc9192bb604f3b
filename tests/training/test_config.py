"""Recipes, their overrides, and the settings that they give."""

import copy
import dataclasses
import pickle
import subprocess
import sys
from typing import ClassVar

import pytest
from ml_collections import ConfigDict

import jaxdepth
from jaxdepth.extend import Term, setting
from jaxdepth.methods.registry import TERMS
from jaxdepth.runtime.settings import flatten
from jaxdepth.training.config.recipes import (
    built_in_recipes,
    paper_recipes,
    shown_settings,
    with_values,
)
from jaxdepth.training.config.settings import read_settings

COMMON_KEYS = {"steps", "batch_size", "height", "width", "seed", "learning_rate", "dtype"}


def settings_of(name, *overrides):
    return read_settings(jaxdepth.recipe(name, overrides))


@pytest.mark.parametrize("name", built_in_recipes())
def test_built_in_recipes_are_valid_and_what_they_print_can_be_passed_back(cli, name):
    assert set(jaxdepth.recipe(name)) >= COMMON_KEYS
    assert settings_of(name, *cli("recipes", name).splitlines()) == settings_of(name)


def test_the_papers_recipes_are_listed_apart(cli):
    ours, papers = cli("recipes").split("\n\n")
    assert {"monodepth2", "structure_resnet18", "regression"} <= paper_recipes().keys()
    for name in built_in_recipes():
        assert f"{name} " in (papers if name in paper_recipes() else ours)


def test_the_papers_settings():
    config = jaxdepth.recipe("structure_resnet18")
    assert (config.height, config.width, config.batch_size) == (192, 640, 12)
    assert (config.learning_rate, config.steps) == (1e-4, 20 * 39_810 // 12)
    assert sorted(config.loss.values()) == [0.001, 0.001, 0.1, 0.1, 1, 1]


def test_a_recipe_shows_only_the_settings_that_it_uses():
    config = jaxdepth.recipe("fast")
    assert flatten(config.to_dict()) == shown_settings(config)
    assert len(shown_settings(config)) <= 50
    assert not {"pose.weights", "teacher.name", "loss.name"} & shown_settings(config).keys()

    config.pose.method = "network"
    config.loss.labels = 1
    assert {"pose.weights", "loss.name"} <= flatten(config.to_dict()).keys()


def test_a_hidden_setting_can_be_read_and_set_but_an_unknown_one_cannot():
    config = jaxdepth.recipe("fast")
    assert (
        config.is_locked and config.augment.zoom == 0 and config["teacher.name"] == "dinov2_small"
    )
    config.augment.update(zoom=0.5)
    assert read_settings(config)["augment.zoom"] == 0.5
    with pytest.raises(AttributeError, match="zom"):
        config.augment.zom = 0.5
    with pytest.raises(TypeError, match="steps"):
        config.steps = "many"


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda config: pickle.loads(pickle.dumps(config)),
        lambda config: config.copy_and_resolve_references(),
        lambda config: ConfigDict(config.to_dict()),
    ],
)
def test_a_copy_has_the_same_settings_and_a_life_of_its_own(duplicate):
    config = jaxdepth.recipe("robust", ["seed=3"])
    copied = duplicate(config)
    assert read_settings(copied) == read_settings(config)
    copied.loss.smoothness = 0.5
    assert (config.loss.smoothness, read_settings(copied)["loss.smoothness"]) == (1, 0.5)


def test_a_whole_group_can_be_replaced():
    config = jaxdepth.recipe("fast")
    config.loss = jaxdepth.recipe("regression_dinov2").loss
    config.decoder = {"name": "unet"}
    settings = read_settings(config)
    assert list(settings.terms) == ["labels"] and settings["loss.lam"] == 0.7
    assert settings["decoder.name"] == "unet" and "decoder.horizon" not in settings


def test_a_recipe_file_takes_overrides(tmp_path):
    file = tmp_path / "my recipe.py"
    file.write_text(
        "import jaxdepth\n"
        "def get_config():\n"
        "    return jaxdepth.recipe('monodepth2', ['steps=7', 'seed=1'])\n"
    )
    config = jaxdepth.recipe(file, ["seed=2", "remat=True", "optimizer.schedule=cosine"])
    assert (config.steps, config.seed, config.remat) == (7, 2, True)
    assert config.optimizer.schedule == "cosine"


@pytest.mark.parametrize(
    "start", ["jaxdepth.recipe('fast')", "ConfigDict(jaxdepth.recipe('fast').to_dict())"]
)
def test_a_key_that_refers_to_another_follows_its_override(tmp_path, start):
    file = tmp_path / "linked.py"
    file.write_text(
        "import jaxdepth\n"
        "from ml_collections import ConfigDict\n"
        "def get_config():\n"
        f"    config = {start}\n"
        "    config.eval_every = config.get_ref('steps') // 4\n"
        "    return config\n"
    )
    config = jaxdepth.recipe(file, ["steps=80"])
    assert read_settings(config)["eval_every"] == 20
    assert with_values(config, {"steps": 8}).steps == 8
    assert (config.steps, config.eval_every) == (80, 20)
    config.steps = 40
    assert read_settings(config)["eval_every"] == 10


def test_another_loss_starts_from_its_own_defaults():
    same = settings_of("regression_dinov2", "loss.name=scaled_si")
    assert (same["loss.alpha"], same["loss.lam"]) == (10, 0.7)
    other = settings_of("regression_dinov2", "loss.alpha=0.5", "loss.name=barron")
    assert (other["loss.alpha"], other["loss.c"]) == (0.5, 1) and "loss.lam" not in other


def test_a_term_of_ones_own_brings_its_settings_once_it_has_a_weight(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class SkySettings:
        group: ClassVar[str] = "sky"
        rows: int = setting(8, "The rows that show the sky.")

    monkeypatch.setitem(TERMS, "top", Term(print, settings=[SkySettings]))
    assert "sky.rows" not in settings_of("fast")
    assert settings_of("fast", "loss.top=1", "sky.rows=3").of(SkySettings) == SkySettings(3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("monodepth2 learnig_rate=1", "Did you mean 'learning_rate'"),
        ("monodepth2 warmup=0.1", "Did you mean 'optimizer.warmup'"),
        ("monodepth2 height=100", "height must be a multiple of 32"),
        ("monodepth2 steps=many", "steps must be a whole number"),
        ("monodepth2 steps=0", "steps must be above 0"),
        ("monodepth2 learning_rate=nan", "learning_rate must be finite"),
        ("monodepth2 dtype=float16", "dtype must be float32, bfloat16 or auto"),
        ("monodepth2 accumulate=5", "batch_size (12) must be a multiple"),
        ("monodepth2 encoder.name=resnet", "Unknown encoder 'resnet'"),
        ("monodepth2 objective=regression", "Unknown key 'objective'"),
        ("monodepth2 loss.moon=1", "register it with `extend.add_term`"),
        ("monodepth2 optimizer.name=moun", "Did you mean 'muon'"),
        ("monodepth2 optimizer.momentum=0.5", "no meaning for adamw, which takes b1, b2"),
        ("monodepth2 optimizer.ema=1", "must be below 1"),
        ("monodepth2 optimizer.rates=pose", "Write PATTERN:FACTOR"),
        ("regression loss.labels=0", "Every term has the weight 0"),
        ("regression decoder.name=dpth", "Unknown decoder 'dpth'"),
        ("fast decoder.name=unet decoder.horizon=0.3", "decoder.horizon has no meaning for unet"),
        ("fast encoder.weights=random data.holdout=3", "this run trains on none"),
        ("regression loss.name=osl", "Unknown loss 'osl'"),
        ("regression loss.c=0.5", "no meaning for osl_l1, which takes epsilon, relative"),
        ("regression loss.name=trimmed loss.fraction=1", "must be below 1"),
        ("regression data.holdout=512", "synthetic has 512 frames"),
        ("monodepth2 steps", "Write key=value"),
        ("monodepth", "Did you mean 'monodepth2'"),
        ("missing.py", "missing.py does not exist"),
    ],
)
def test_a_bad_setting_is_named_and_nothing_is_written(cli, tmp_path, words, message):
    where = ("--data", "synthetic", "--workdir", tmp_path / "run")
    assert message in cli("train", *words.split(), *where, status=1)
    assert not (tmp_path / "run").exists()


def test_help_loads_nothing_heavy():
    words = [sys.executable, "-X", "importtime", "-m", "jaxdepth", "--help"]
    finished = subprocess.run(words, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "argparse" in imported and not imported & {"jax", "numpy"}
    assert "evaluate" in finished.stdout
