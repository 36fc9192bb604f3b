"""The forms for GPUs and TPUs against the plain formulas, on the first device that there is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from commands import logged, tiny_words
from fake_video import CAMERA, pose, shot, walk

from jaxdepth.geometry.solving import by_elimination
from jaxdepth.kernels import dispatch
from jaxdepth.kernels.normalisation import batch_norm, biased_elu
from jaxdepth.kernels.reprojection import unwarped_errors, warped_errors
from jaxdepth.kernels.resampling import max_pool
from jaxdepth.kernels.transformer import attention
from jaxdepth.models.encoders import mpvit
from jaxdepth.storage.checkpoints import read_items


@pytest.fixture(autouse=True)
def accelerator_forms(monkeypatch):
    if jax.default_backend() == "cpu":
        monkeypatch.setenv("JAXDEPTH_KERNELS", "accelerator")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("f4")


def assert_same_as_plain(function, *arguments, tolerance=1e-4):
    def value_and_gradients(*arguments):
        value, pull_back = jax.vjp(function, *arguments)
        return value, *pull_back(normal(*value.shape, seed=1).astype(value.dtype))

    with jax.default_matmul_precision("highest"):
        fast = dispatch.jit(value_and_gradients, jax.devices()[:1]).lower(*arguments)
        plain = jax.jit(value_and_gradients).lower(*arguments)
    assert len(fast.as_text()) != len(plain.as_text())
    for pair in zip(fast.compile()(*arguments), plain.compile()(*arguments), strict=True):
        actual, expected = np.array(pair, np.float32)
        assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("relu", [False, True])
def test_batch_norm(relu):
    arguments = (normal(2, 4, 6, 5), normal(5), normal(5, seed=2), normal(2, 4, 6, 5, seed=3))
    assert_same_as_plain(lambda *arrays: batch_norm(*arrays, relu)[0], *arguments)


def test_elu():
    assert_same_as_plain(biased_elu, normal(2, 4, 6, 5), normal(5))


def test_max_pool_with_ties():
    assert_same_as_plain(max_pool, np.maximum(normal(2, 8, 12, 3), 0.5))


@pytest.mark.slow
def test_the_warp_and_its_error():
    frames = jnp.asarray(np.stack(walk(3))[None])
    camera = jnp.asarray(CAMERA[None])
    motion = np.stack([np.linalg.inv(pose(n)) @ pose(1) for n in (0, 2)])[None].astype("f4")

    def errors(inverse_depth, motion):
        return warped_errors(frames, inverse_depth, camera, motion) - unwarped_errors(frames)

    # Rounding moves a few pixels into the next cell, where the slope is another.
    assert_same_as_plain(errors, 1.1 / shot(1)[1][None], motion, tolerance=5e-2)


@pytest.mark.slow
def test_the_error_at_the_borders():
    frames = np.random.default_rng(0).integers(0, 256, (1, 3, 4, 5, 3), np.uint8)
    motion = np.tile(np.eye(4, dtype="f4"), (1, 2, 1, 1))
    motion[..., :3, 3] = [0.11, -0.07, 0.3]
    camera = np.array([[[4, 0, 2], [0, 4, 1.5], [0, 0, 1]]], "f4")
    frames, motion, camera = map(jnp.asarray, (frames, motion, camera))
    inverse_depth = 1 + 0.2 * normal(1, 4, 5)
    assert_same_as_plain(lambda x, m: warped_errors(frames, x, camera, m), inverse_depth, motion)


@pytest.mark.slow
def test_mpvits_attention():
    assert_same_as_plain(mpvit._attention, normal(2, 4, 6, 48), normal(7, 7, 16), normal(16))


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
@pytest.mark.parametrize("tokens", [481, 1370])
def test_flash_attention(tokens):
    assert_same_as_plain(attention, normal(2, tokens, 384).astype(jnp.bfloat16), tolerance=2e-2)


def test_elimination_solves():
    root = normal(3, 6, 9)
    vector = normal(3, 6)
    matrix = root @ root.swapaxes(1, 2)
    actual = jax.jit(by_elimination)(matrix, vector)
    np.testing.assert_allclose(np.einsum("bij,bj->bi", matrix, actual), vector, atol=1e-4)


def test_a_run_with_concatenated_parameters_stops_resumes_and_stores_the_same(
    cli, tiny_run, tmp_path
):
    cli(*tiny_words(tmp_path, fault="SIGTERM"), status=143)
    cli(*tiny_words(tmp_path))
    for actual, expected in zip(logged(tmp_path / "run"), logged(tiny_run), strict=True):
        assert actual["loss"] == pytest.approx(expected["loss"], rel=1e-2)
    actual, expected = (read_items(run / "checkpoints/24") for run in (tmp_path / "run", tiny_run))
    assert jax.tree.map(np.shape, actual) == jax.tree.map(np.shape, expected)
