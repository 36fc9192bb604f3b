"""Any network under any terms, by abstract evaluation, and how the terms share a batch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from commands import RANDOM, TINY
from flax import nnx

import jaxdepth
from jaxdepth.config.schema import typed
from jaxdepth.extend import Term
from jaxdepth.losses.registry import LOSSES
from jaxdepth.models.decoders.registry import DECODERS
from jaxdepth.models.encoders.dinov2_files import SIZES
from jaxdepth.objectives.registry import TERMS

pytestmark = pytest.mark.slow

FAMILIES = ["resnet18", "efficientnet_b0", "dinov2_small", "mpvit_tiny"]
STRUCTURE = {"photometric", "smoothness", "illumination", "reconstruction", "orthogonality"}
STRUCTURE.add("distillation")
ADAPTED = {"photometric", "smoothness", "clean_features"}
PHOTOMETRIC = ["loss.photometric=1", "pose.method=alignment"]
SHALLOW = SIZES["small"]._replace(layers=4, taps=(1, 2, 3, 4))


def video(count, fill=jnp.zeros):
    frames, camera = fill((count, 3, 64, 96, 3), jnp.uint8), fill((count, 3, 3), jnp.float32)
    return {"frames": frames, "camera": camera, "index": jnp.arange(count)}


def labelled(count, fill=jnp.zeros):
    image, depth = fill((count, 64, 96, 3), jnp.uint8), fill((count, 64, 96), jnp.float32)
    return {"image": image, "depth": depth, "index": jnp.arange(count)}


def outcome(recipe, overrides, parts):
    settings = typed(jaxdepth.recipe(recipe, [*RANDOM, *overrides]))
    keys = [jax.random.split(jax.random.key(0), len(part["index"])) for part in parts]
    networks = settings.objective.networks(nnx.Rngs(0))
    return settings.objective(networks, parts, keys, jnp.int32(1), settings.tuning)


def traced_terms(recipe, overrides, parts):
    found = jax.eval_shape(lambda: outcome(recipe, overrides, parts))
    assert {(term.shape, term.dtype.name) for term in found.sums.values()} == {((), "float32")}
    assert found.pictures["inverse_depth"].dtype == jnp.float32
    return set(found.sums)


# The decoders of single methods share the others' plumbing, so one other family will do.
SINGLE = ["hr_depth", "lite_mono", "mobile", "packnet"]
PAIRS = [
    (e, d) for e in FAMILIES for d in sorted(DECODERS) if d not in SINGLE or e == "dinov2_small"
]


@pytest.mark.parametrize(
    ("encoder", "decoder"), [*PAIRS, ("lite_mono", "unet"), ("packnet", "light")]
)
def test_every_encoder_family_fits_every_decoder_under_view_synthesis_and_labels(encoder, decoder):
    overrides = [f"encoder.name={encoder}", f"decoder.name={decoder}", "loss.labels=1"]
    overrides += ["dtype=bfloat16", "view_synthesis.levels=1"]
    found = traced_terms("fast", overrides, (video(2), labelled(3)))
    assert found == {"photometric", "smoothness", "l1"}


@pytest.mark.parametrize(
    ("recipe", "overrides", "terms"),
    [
        ("structure_resnet18", ["encoder.name=resnet50", "dtype=bfloat16"], STRUCTURE),
        ("structure_resnet18", ["encoder.name=dinov2_small"], STRUCTURE),
        ("structure_mpvit", ["encoder.name=mpvit_tiny", "dtype=bfloat16", "remat=true"], STRUCTURE),
        ("robust", ["dtype=bfloat16"], STRUCTURE),
        ("regression_robust", ["dtype=bfloat16", "loss.labels=0", *PHOTOMETRIC], ADAPTED),
        ("sc_depth", [], {"two_way_photometric", "depth_consistency", "depth_smoothness"}),
        ("fast", ["dtype=float32", "loss.reconstruction=1", "loss.distillation=1"], STRUCTURE),
        (
            "monodepth2",
            ["loss.distillation=1", "teacher.name=resnet18"],
            {"photometric", "smoothness", "distillation"},
        ),
    ],
)
def test_the_weights_choose_the_terms(recipe, overrides, terms):
    assert traced_terms(recipe, overrides, (video(5),)) == terms


def test_labels_alone_feed_the_terms_that_need_no_motion():
    overrides = ["dtype=float32", "loss.distillation=1", "loss.illumination=1"]
    found = traced_terms("regression_dinov2", overrides, (labelled(2),))
    assert found == {"scaled_si", "distillation", "illumination"}


@pytest.mark.parametrize("loss", sorted(LOSSES))
def test_every_regression_loss_joins_view_synthesis(loss):
    overrides = [f"loss.name={loss}", "loss.photometric=1", "pose.method=alignment"]
    both = video(2) | {"depth": labelled(2)["depth"]}
    assert traced_terms(TINY, overrides, (both,)) >= {loss, "photometric"}


@pytest.mark.parametrize("sizes", [(2, 4), (3, 2)])
def test_each_source_gets_its_own_examples_features(monkeypatch, sizes):
    def mismatch(x):
        alone = x.networks.depth.encoder(x.image)[0]
        return jnp.abs(x.features[0] - alone).max((1, 2, 3)) / alone.std()

    def random(shape, dtype):
        return rng.integers(1, 255, shape).astype(dtype)

    rng = np.random.default_rng(0)
    monkeypatch.setitem(TERMS, "mismatch", Term(mismatch))
    monkeypatch.setitem(TERMS, "count", Term(lambda x: jnp.ones(len(x.image)), needs=["depth"]))
    overrides = ["loss.mismatch=1", "loss.count=1", "encoder.frozen=true"]
    overrides += ["augment.jitter=0", "augment.swap=0"]
    parts = (video(sizes[0], random), labelled(sizes[1], random))
    sums = jax.jit(lambda parts: outcome(TINY, overrides, parts).sums)(parts)
    assert sums["mismatch"] < 1e-3 and sums["count"] == sizes[1]


def test_a_term_must_give_one_value_for_each_example(monkeypatch):
    monkeypatch.setitem(TERMS, "mean", Term(lambda x: x.image.mean()))
    with pytest.raises(jaxdepth.InputError, match="mean must give one value for each example"):
        traced_terms(TINY, ["loss.mean=1"], (labelled(2),))


def test_clean_features_are_those_of_the_clean_image_without_the_adapters():
    plain = ["augment.jitter=0", "loss.photometric=0", "encoder.lora=4", "loss.clean_features=1"]
    small = [*RANDOM, "dtype=float32", "encoder.architecture=" + str(SHALLOW), "loss.labels=1"]
    image = jax.random.randint(jax.random.key(0), (2, 64, 96, 3), 0, 255).astype(jnp.uint8)
    parts, keys = (labelled(2, jnp.ones) | {"image": image},), jax.random.split(jax.random.key(0))

    def terms(*overrides, adapters=0.0):
        config = jaxdepth.recipe("fast", [*small, *plain, "loss.clean_depth=1", *overrides])
        settings = typed(config)
        networks = settings.objective.networks(nnx.Rngs(0))
        up = networks.depth.encoder.lora["fc2_up"]
        up[...] = adapters * jax.random.normal(jax.random.key(1), up.shape)
        head = networks.depth.decoder.fusion.head.kernel
        head[...] = 0.1 * jax.random.normal(jax.random.key(2), head.shape)
        found = nnx.jit(lambda n: settings.objective(n, parts, [keys], 1, settings.tuning).sums)
        sums = found(networks)
        return float(sums["clean_features"]), float(sums["clean_depth"])

    features, depth = terms(adapters=1.0)
    assert features > 1e-2 and depth < 1e-5
    assert min(terms("augment.distort=1")) > 1e-3
