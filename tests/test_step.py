"""The pure train step."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from commands import SMALL
from flax import nnx
from ml_collections import ConfigDict

import jaxdepth
from jaxdepth.data.pipeline import batches
from jaxdepth.data.plan import plan_data
from jaxdepth.models.arrays import Skeleton
from jaxdepth.models.layers import Linear
from jaxdepth.objectives import structure
from jaxdepth.objectives.method import Outcome
from jaxdepth.training.optimizer import schedule, update
from jaxdepth.training.state import TrainState, initial_state
from jaxdepth.training.step import Constants, TrainStep, example_keys
from jaxdepth.training.trainer import Trainer


def start(recipe, *settings):
    small = [
        s for s in SMALL if "regression" not in recipe or not s.startswith(("pose", "teacher"))
    ]
    config = jaxdepth.recipe(recipe, [*small, *settings])
    examples = plan_data(config, "synthetic", None).examples
    stream = batches(examples, batch_size=config.batch_size, seed=0, start=0, threads=1)
    return Trainer(config, jax.devices("cpu")[:1]), next(stream)


def line_fit(*settings):
    """The step on a problem that compiles at once."""

    def objective(model, batch, keys, step, values, config):
        noise = jax.vmap(jax.random.normal)(keys)
        terms = {"photometric": (model(batch["x"]).sum(1) - noise) ** 2}
        return Outcome(terms, {"x": batch["x"]}, counted=batch["index"] != 4)

    config, model = jaxdepth.recipe("monodepth2", settings), Linear(3, 2, rngs=nnx.Rngs(0))
    batch = {"x": jnp.arange(18.0).reshape(6, 3), "index": jnp.arange(6, dtype=jnp.uint32)}
    step = TrainStep(Skeleton.of(model), objective, config)
    return step, initial_state(model, ())[0], ({}, batch, Constants.of(config))


def test_updates_are_optaxs_adamw_with_clipping():
    settings = ("learning_rate=0.1", "optimizer.weight_decay=0.3", "optimizer.clip_norm=2")
    step, state, rest = line_fit(*settings)
    adamw = optax.adamw(0.1, weight_decay=0.3, mask={"kernel": True, "bias": False})
    reference = optax.chain(optax.clip_by_global_norm(2), adamw)
    params, memory = state.params, reference.init(state.params)
    for _ in range(4):
        changes, memory = reference.update(step.gradients(state, *rest)[0], memory, params)
        params, state = optax.apply_updates(params, changes), step(state, *rest)[0]
    for name, expected in params.items():
        np.testing.assert_allclose(state.params[name], expected, atol=1e-5)


def test_the_encoder_can_learn_more_slowly():
    ones = dict.fromkeys(("depth.encoder.bias", "depth.decoder.bias"), jnp.ones(()))
    zeros = jax.tree.map(jnp.zeros_like, ones)
    settings = jaxdepth.recipe("monodepth2", ["optimizer.encoder_rate=0.1"]).optimizer
    state = update(TrainState(jnp.int32(0), zeros, {}, zeros, zeros), ones, 1.0, settings)
    np.testing.assert_allclose([state.params[name] for name in ones], [-0.1, -1], rtol=1e-4)


def test_accumulation_gives_the_whole_batchs_loss_and_gradient():
    results = []
    for parts in (1, 3):
        step, state, rest = line_fit(f"accumulate={parts}")
        gradients, (_, scalars, _) = step.gradients(state, *rest)
        results.append(np.append(gradients["kernel"], scalars["loss"]))
    np.testing.assert_allclose(*results, rtol=1e-5)


@pytest.mark.parametrize("steps", [100, 1000])
def test_schedules_follow_steps(steps):
    def factors(name, warmup, shares):
        done = jnp.array([round(share * steps) for share in shares])
        return schedule(done, jnp.int32(steps), ConfigDict({"schedule": name, "warmup": warmup}))

    np.testing.assert_allclose(factors("step", 0, [0, 0.74, 0.75]), [1, 1, 0.1])
    np.testing.assert_allclose(
        factors("exponential", 0, [0.04, 0.06, 0.51]), [1, 0.9, 0.9**10], 1e-5
    )
    np.testing.assert_allclose(factors("cosine", 0, [0, 0.5, 1]), [1, 0.5, 0], atol=1e-6)
    np.testing.assert_allclose(factors("constant", 0.5, [0, 0.25, 0.5]), [0, 0.5, 1], atol=0.021)


@pytest.mark.parametrize(
    "recipe", ["structure_resnet18", "robust", "monovit", "regression", "video"]
)
def test_the_step_lowers_for_accelerators(recipe):
    trainer, batch = start(recipe, "dtype=bfloat16")
    arguments = (trainer.state, trainer.frozen, batch, trainer.constants)
    traced = jax.jit(trainer.pure_step.__call__, donate_argnums=0).trace(*arguments)
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert re.search(r"stablehlo.convolution.*xbf16>", text)
        assert not re.search(r"callback|infeed|outfeed|stablehlo.send|@jaxdepth_|f64>", text)
        assert text.count("tf.aliasing_output") == len(jax.tree.leaves(trainer.state))
        assert len(text) < 1e7  # frozen weights are arguments, not constants


def test_remat_keeps_less_for_the_backward_pass_and_changes_no_result():
    def bytes_kept(trainer, batch):
        state, batch = trainer.state, jax.device_put(batch)

        def loss(params):
            rest = (state.stats, trainer.frozen, batch, state.step, trainer.constants)
            return trainer.pure_step._loss(params, *rest)[0]

        kept = jax.eval_shape(lambda params: jax.vjp(loss, params)[1], state.params)
        return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(kept) if x.shape[:1] == (2,))

    runs = [start("monodepth2", f"remat={on}", "pose.method=alignment") for on in (False, True)]
    assert bytes_kept(*runs[1]) < 0.2 * bytes_kept(*runs[0])
    for trainer, batch in runs:
        trainer.advance(batch)
    state, same_state = (trainer.state for trainer, _ in runs)
    for part, same in ((state.mu, same_state.mu), (state.stats, same_state.stats)):
        assert optax.tree.norm(optax.tree.sub(part, same)) < 1e-3 * optax.tree.norm(part)


def moving(trainer):
    return {k.partition(".")[0] for k, mu in trainer.state.mu.items() if np.asarray(mu).any()}


def test_the_pose_network_trains_alone_at_first():
    trainer, batch = start("fast", "pose.method=network", "view_synthesis.pose_only_steps=1")
    donated = trainer.state.params["pose.head.bias"]
    trainer.advance(batch)
    assert moving(trainer) == {"pose"} and donated.is_deleted()
    trainer.advance(batch)
    assert moving(trainer) == {"pose", "depth"}


def test_fast_trains_only_its_decoder_and_survives_flat_still_frames_without_the_host():
    trainer, batch = start("fast", "dtype=bfloat16")
    assert all(name.startswith("depth.decoder.") for name in trainer.state.params)
    trainer.advance(batch)
    assert moving(trainer) == {"depth"}
    with jax.transfer_guard("disallow"):
        for level in (0, 128, 255):
            trainer.advance(batch | {"frames": np.full_like(batch["frames"], level)})
    assert all(np.isfinite(array).all() for array in jax.tree.leaves(trainer.state))
    assert trainer.jitted_step._cache_size() == 1


def test_only_the_depth_encoder_sees_degraded_frames(monkeypatch):
    """Degraded frames are NaN here, and the encoder alone is shielded from that."""
    settings = ("encoder.name=resnet18", "teacher.name=resnet18", "pose.method=network")
    trainer, batch = start("robust", *settings, "dtype=float32", "view_synthesis.levels=1")
    config, shown = trainer.pure_step.config, []
    monkeypatch.setattr(structure, "degrade", lambda images, *_: images * jnp.nan)

    def blindfolded(encoder, image, keys):
        shown.append(image)
        return encoder(jnp.nan_to_num(image))

    monkeypatch.setattr(structure, "encode", lambda train: blindfolded)

    @jax.jit
    def terms(arrays, batch):
        model, keys = trainer.pure_step.skeleton.build(arrays), example_keys(0, batch["index"])
        return structure.objective(model, batch, keys, 1, {}, config).terms, shown[0]

    found, image = terms(trainer.state.params | trainer.state.stats | trainer.frozen, batch)
    assert np.isnan(image).all() and len(found) == 6
    assert np.isfinite(list(found.values())).all()


def test_term_gradients_are_each_terms_own_pull_on_the_encoder():
    trainer, batch = start("monodepth2", "loss.smoothness=0")
    norms = trainer.term_gradients(batch)
    trainer.advance(batch)  # Adam's first moment is now a tenth of the gradient
    shared = [mu for name, mu in trainer.state.mu.items() if name.startswith("depth.encoder.")]
    expected = {"gradient_photometric": 10 * float(optax.tree.norm(shared))}
    assert {name: float(norm) for name, norm in norms.items()} == pytest.approx(expected, rel=1e-3)
