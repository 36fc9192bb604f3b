import subprocess
import sys

import pytest

import jaxdepth
from jaxdepth.training.config.losses import loss_constants
from jaxdepth.training.config.recipes import built_in_recipes
from jaxdepth.training.config.schema import typed

KEYS = (
    "steps batch_size height width seed learning_rate dtype log_every eval_every checkpoint_every"
)


@pytest.mark.parametrize("name", built_in_recipes())
def test_built_in_recipes_are_valid_and_what_they_print_can_be_passed_back(cli, name):
    config = jaxdepth.recipe(name)
    assert typed(config).recipe == config.to_dict()
    assert set(KEYS.split()) <= set(config)
    assert name in cli("recipes")
    assert jaxdepth.recipe(name, cli("recipes", name).splitlines()) == config


def test_the_papers_settings():
    config = jaxdepth.recipe("structure_resnet18")
    assert (config.height, config.width, config.batch_size) == (192, 640, 12)
    assert (config.learning_rate, config.steps) == (1e-4, 20 * 39_810 // 12)
    assert sorted(filter(None, typed(config).tuning.weights.values())) == [
        0.001,
        0.001,
        0.1,
        0.1,
        1,
        1,
    ]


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


def test_a_recipe_from_before_a_key_was_added_behaves_as_it_did(tmp_path):
    settings = jaxdepth.recipe("monodepth2").to_dict()
    del settings["start_from"], settings["augment"]["degrade"]
    file = tmp_path / "old.py"
    file.write_text(
        f"import ml_collections\nget_config = lambda: ml_collections.ConfigDict({settings})"
    )
    assert jaxdepth.recipe(file) == jaxdepth.recipe("monodepth2")


def test_another_loss_starts_from_its_own_defaults():
    def constants(*overrides):
        return loss_constants(jaxdepth.recipe("regression_dinov2", overrides).loss)

    assert constants("loss.name=scaled_si") == {"alpha": 10, "lam": 0.7}
    assert constants("loss.alpha=0.5", "loss.name=barron") == {"alpha": 0.5, "c": 1}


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
        ("monodepth2 objective=regression", "needs objective=view_synthesis"),
        ("regression loss.labels=0", "Every term has the weight 0"),
        ("regression decoder.name=dpth", "Unknown decoder 'dpth'"),
        ("fast decoder.name=unet decoder.horizon=0.3", "Unknown key 'decoder.horizon'"),
        ("fast data.holdout=3", "this run trains on none"),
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
