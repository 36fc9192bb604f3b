"""The compared methods' sizes, and the parts of SC-Depth's terms."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from commands import RANDOM
from flax import nnx
from scipy.spatial.transform import Rotation

import jaxdepth
from jaxdepth.geometry.motion import euler_transform
from jaxdepth.methods.networks import Networks
from jaxdepth.methods.terms import pseudo_depth, sc_depth
from jaxdepth.training.resolve import resolve

CAMERA = np.array([[40.0, 0, 23.5], [0, 40, 15.5], [0, 0, 1]], np.float32)


def size(network):
    return sum(math.prod(x.shape) for x in jax.tree.leaves(nnx.state(network, nnx.Param)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "encoder", "count"),
    [
        ("sc_depth", "resnet18", 14_329_236),
        ("hr_depth", "resnet18", 14_100_644),
        ("lite_mono", "lite_mono", 3_074_747),
        ("lite_mono", "lite_mono_tiny", 1_955_192 + 192_467),
        ("lite_mono", "lite_mono_small", 2_250_232 + 226_627),
        ("lite_mono", "lite_mono_8m", 8_139_960 + 635_891),
        ("packnet", "packnet", 128_294_020),
    ],
)
def test_published_parameter_counts(recipe, encoder, count):
    plan = resolve(jaxdepth.recipe(recipe, [*RANDOM, f"encoder.name={encoder}"]))
    networks = nnx.eval_shape(lambda: Networks(plan.setup, list(plan.settings.terms.values()), 0))
    assert networks.names == ("depth", "pose")
    assert size(networks.depth) == count
    if recipe == "packnet":
        assert size(networks.pose) == 1_592_684


def test_euler_angles_turn_about_z_first():
    angles = jnp.array([0.3, -0.2, 0.5])
    shift = jnp.array([1.0, 2, 3])
    result = euler_transform(angles, shift)
    np.testing.assert_allclose(
        result[:3, :3], Rotation.from_euler("XYZ", np.array(angles)).as_matrix(), atol=1e-6
    )
    np.testing.assert_array_equal(result[:3, 3], shift)


def test_sc_depth_is_content_with_the_truth_and_measures_a_wrong_neighbour():
    """A wall at 5 m, which moves two pixels from frame to frame."""
    wall = np.random.default_rng(0).uniform(0.2, 1, (32, 52, 3)).astype(np.float32)
    images = np.stack([wall[:, n : n + 48] for n in (0, 2, 4)])[None]
    motion = np.tile(np.eye(4, dtype=np.float32), (1, 4, 1, 1))
    motion[0, :, 0, 3] = 2 * 5 / 40 * np.array([1, -1, -1, 1])

    @jax.jit
    def terms(depths):
        pairs = jax.jit(sc_depth.compare)(
            images, depths[None, :, None, None] * jnp.ones((32, 48)), CAMERA[None], motion
        )
        return sc_depth.mean_of_best_pairs(pairs.photometric, pairs), pairs.inconsistency[
            0, :, 16, 24
        ]

    photometric, inconsistency = terms(np.array([5.0, 5, 5]))
    assert photometric < 0.02 and inconsistency.max() < 1e-5
    np.testing.assert_allclose(terms(np.array([15.0, 5, 5]))[1], [0.5, 0, 0.5, 0], atol=1e-5)
    assert terms(np.array([2.0, 2, 2]))[0] > 0.2


def test_normals_of_a_plane_at_any_scale():
    normal = np.array([0.36, 0.48, 0.8])
    rows, columns = np.mgrid[:32, :48]
    rays = np.stack([columns, rows, np.ones_like(rows)], -1) @ np.linalg.inv(CAMERA).T
    depths = np.stack([scale / (rays @ normal) for scale in (0.01, 50)])
    result = jax.jit(pseudo_depth.normals)(depths, np.stack([CAMERA] * 2))
    np.testing.assert_allclose(result[:, 1:-1, 1:-1] @ normal, 1, atol=1e-4)


def test_ranking_prefers_the_pseudo_depths_order_and_ignores_near_ties():
    pseudo, moving = np.random.default_rng(0).uniform(1, 9, (2, 32, 48)).astype(np.float32)
    cost = jax.jit(
        lambda depth, pseudo: pseudo_depth.ranking(
            depth, pseudo, jnp.array(moving), jax.random.key(0)
        )
    )
    assert cost(0 * pseudo + 1, pseudo) == pytest.approx(np.log(2))
    assert cost(pseudo, pseudo) < 0.25 and cost(10 - pseudo, pseudo) > 2
    assert cost(pseudo, 1 + pseudo / 100) == 0
