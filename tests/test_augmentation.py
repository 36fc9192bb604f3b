import colorsys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageEnhance

from jaxdepth.objectives.augmentation import augment, jitter

IMAGE = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def jittered(amounts):
    return jitter(jnp.array(IMAGE / 255)[None, None], jnp.array([amounts], float))[0, 0]


@pytest.mark.parametrize("amount", [-1, 0.5])
@pytest.mark.parametrize(("index", "name"), [(0, "Brightness"), (1, "Contrast"), (2, "Color")])
def test_brightness_contrast_and_saturation_are_pillows(index, name, amount):
    expected = getattr(ImageEnhance, name)(Image.fromarray(IMAGE)).enhance(1 + 0.2 * amount)
    np.testing.assert_allclose(255 * jittered(amount * np.eye(4)[index]), expected, atol=1.2)


@pytest.mark.parametrize("amount", [-1, 0, 0.7])
def test_hue_turns_as_in_hsv(amount):
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in IMAGE.reshape(-1, 3) / 255]
    expected = [colorsys.hsv_to_rgb((h + 0.1 * amount) % 1, s, v) for h, s, v in hsv]
    np.testing.assert_allclose(jittered([0, 0, 0, amount]).reshape(-1, 3), expected, atol=1e-5)


def test_a_triplet_changes_as_one_and_the_losses_see_no_jitter():
    frames = jnp.broadcast_to(IMAGE, (200, 3, *IMAGE.shape))
    camera = jnp.broadcast_to(jnp.array([[9.0, 0, 2], [0, 9, 3], [0, 0, 1]]), (200, 3, 3))
    keys = jax.random.split(jax.random.key(0), 200)
    plain, seen, camera = augment(frames, camera, keys, flip_chance=0.5, jitter_chance=0.25)
    flipped = camera[:, 0, 2] == 5
    assert (plain[flipped] == IMAGE[:, ::-1]).all() and (plain[~flipped] == IMAGE).all()
    np.testing.assert_allclose(seen[:, 0], seen[:, 2], atol=1e-6)
    assert 0.4 < flipped.mean() < 0.6
    assert 0.15 < (abs(seen - plain / 255).max((1, 2, 3, 4)) > 1e-4).mean() < 0.35
