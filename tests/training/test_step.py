"""The pure train step."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from commands import SMALL, TINY
from flax import nnx

import jaxdepth
from jaxdepth.data.pipeline import batches
from jaxdepth.methods import augmentation
from jaxdepth.methods.objective import Outcome
from jaxdepth.models.arrays import Skeleton
from jaxdepth.models.depth import DepthNetwork
from jaxdepth.models.layers import Linear
from jaxdepth.training.config.schema import typed
from jaxdepth.training.config.training import OptimizerSettings
from jaxdepth.training.optimizer import optimizer, schedule, update
from jaxdepth.training.plan import plan_data
from jaxdepth.training.state import TrainState, initial_state
from jaxdepth.training.step import Constants, TrainStep, example_keys
from jaxdepth.training.trainer import Trainer

CHEAP = ("encoder.name=tiny", "encoder.frozen=false", "view_synthesis.levels=1", "pose.downscale=4")


def start(recipe, *overrides):
    jaxdepth.recipe(TINY)  # for its encoder
    settings = typed(jaxdepth.recipe(recipe, [*SMALL, *overrides]))
    examples = plan_data(settings, "synthetic").sources[0].examples
    stream = batches(examples, batch_size=settings.run.batch_size, seed=0, start=0, threads=1)
    return Trainer(settings, jax.devices("cpu")[:1]), (next(stream),)


class LineFit:
    """An objective that compiles at once. It leaves one example out."""

    def counts(self, parts):
        return {"photometric": jnp.sum(parts[0]["index"] != 4)}

    def __call__(self, model, parts, keys, step, tuning):
        errors = (model(parts[0]["x"]).sum(1) - jax.vmap(jax.random.normal)(keys[0])) ** 2
        return Outcome({"photometric": jnp.sum(errors, where=parts[0]["index"] != 4)}, 1.0, {})


def line_fit(*overrides):
    settings = typed(jaxdepth.recipe("monodepth2", overrides))
    model = Linear(3, 2, rngs=nnx.Rngs(0))
    batch = {"x": jnp.arange(18.0).reshape(6, 3), "index": jnp.arange(6, dtype=jnp.uint32)}
    step = TrainStep(Skeleton.of(model), LineFit(), settings.optimizer, settings.run.accumulate)
    return step, initial_state(model, False)[0], ({}, batch, Constants.of(settings))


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


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        (OptimizerSettings(encoder_rate=0.1), [0.1, 1, 30]),
        (OptimizerSettings(encoder_learning_rate=0.6, decoder_rate=2, scale_rate=5), [0.3, 2, 5]),
    ],
)
def test_the_encoder_and_the_scale_have_rates_of_their_own(settings, rates):
    ones = dict.fromkeys(("encoder", "decoder", "scale"), jnp.ones(()))
    zeros, chain = (
        jax.tree.map(jnp.zeros_like, ones),
        optimizer(settings, 2.0, 0.5, {name: name for name in ones}),
    )
    state = update(TrainState(jnp.int32(0), zeros, {}, zeros, zeros), ones, chain)
    np.testing.assert_allclose([-state.params[name] for name in ones], rates, rtol=1e-4)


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
        return schedule(done, jnp.int32(steps), OptimizerSettings(name, warmup))

    np.testing.assert_allclose(factors("step", 0, [0, 0.74, 0.75]), [1, 1, 0.1])
    np.testing.assert_allclose(
        factors("exponential", 0, [0.04, 0.06, 0.51]), [1, 0.9, 0.9**10], 1e-5
    )
    np.testing.assert_allclose(factors("cosine", 0, [0, 0.5, 1]), [1, 0.5, 0], atol=1e-6)
    np.testing.assert_allclose(factors("constant", 0.5, [0, 0.25, 0.5]), [0, 0.5, 1], atol=0.021)


@pytest.mark.slow
def test_remat_keeps_less_for_the_backward_pass_and_changes_no_result():
    def bytes_kept(trainer, batch):
        state, batch = trainer.state, jax.device_put(batch)

        def loss(params):
            counts = trainer.pure_step.objective.counts(batch)
            rest = (state.stats, trainer.frozen, batch, counts, state.step, trainer.constants)
            return trainer.pure_step._loss(params, *rest)[0]

        kept = jax.eval_shape(lambda params: jax.vjp(loss, params)[1], state.params)
        return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(kept) if x.shape[:1] == (2,))

    cheap = ("pose.method=alignment", "pose.downscale=4", "decoder.name=light", "decoder.width=16")
    runs = [start("monodepth2", f"remat={on}", *cheap) for on in (False, True)]
    assert bytes_kept(*runs[1]) < 0.3 * bytes_kept(*runs[0])  # each block's input stays
    for trainer, batch in runs:
        trainer.advance(batch)
    state, same_state = (trainer.state for trainer, _ in runs)
    for part, same in ((state.mu, same_state.mu), (state.stats, same_state.stats)):
        assert optax.tree.norm(optax.tree.sub(part, same)) < 1e-3 * optax.tree.norm(part)


def moving(trainer):
    return {k.partition(".")[0] for k, mu in trainer.state.mu.items() if np.asarray(mu).any()}


@pytest.mark.slow
def test_the_pose_network_trains_alone_at_first():
    trainer, batch = start("fast", "pose.method=network", "view_synthesis.pose_only_steps=1")
    donated = trainer.state.params["pose.head.bias"]
    trainer.advance(batch)
    assert moving(trainer) == {"pose"} and donated.is_deleted()
    trainer.advance(batch)
    assert moving(trainer) == {"pose", "depth"}


@pytest.mark.slow
def test_fast_trains_only_its_decoder_and_survives_flat_still_frames_without_the_host():
    trainer, batch = start("fast", "dtype=bfloat16")
    assert all(name.startswith("depth.decoder.") for name in trainer.state.params)
    trainer.advance(batch)
    assert moving(trainer) == {"depth"}
    with jax.transfer_guard("disallow"):
        for level in (0, 128, 255):
            trainer.advance((batch[0] | {"frames": np.full_like(batch[0]["frames"], level)},))
    assert all(np.isfinite(array).all() for array in jax.tree.leaves(trainer.state))
    assert trainer.jitted_step._cache_size() == 1


@pytest.mark.slow
def test_only_the_depth_encoder_sees_degraded_frames(monkeypatch):
    """Degraded frames are NaN here, and the encoder alone is shielded from that."""
    trainer, batch = start("structure_resnet18", "teacher.name=resnet18", "augment.degrade=0.75")
    step, shown = trainer.pure_step, []
    monkeypatch.setattr(augmentation, "degrade", lambda images, *_: images * jnp.nan)

    def blindfolded(network, image, train, keys):
        shown.append(image)
        return network.encoder(jnp.nan_to_num(image))

    monkeypatch.setattr(DepthNetwork, "encode", blindfolded)

    @jax.jit
    def terms(arrays, batch):
        rest = ([example_keys(0, batch[0]["index"])], 1, trainer.constants.tuning)
        return step.objective(step.skeleton.build(arrays), batch, *rest).sums, shown[0]

    found, image = terms(trainer.state.params | trainer.state.stats | trainer.frozen, batch)
    assert np.isnan(image).all() and len(found) == 6
    assert np.isfinite(list(found.values())).all()


@pytest.mark.slow
def test_term_gradients_are_each_terms_own_pull_on_the_encoder():
    trainer, batch = start("fast", "loss.smoothness=0", *CHEAP)
    norms = trainer.term_gradients(batch)
    trainer.advance(batch)  # Adam's first moment is now a tenth of the gradient
    shared = [mu for name, mu in trainer.state.mu.items() if name.startswith("depth.encoder.")]
    expected = {"gradient_photometric": 10 * float(optax.tree.norm(shared))}
    assert {name: float(norm) for name, norm in norms.items()} == pytest.approx(expected, rel=1e-3)
