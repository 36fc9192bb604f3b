import colorsys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib import colors
from PIL import Image, ImageEnhance

from jaxdepth.methods.augmentation import augment, jitter
from jaxdepth.methods.settings import AugmentSettings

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
    found = augment({"frames": frames, "camera": camera}, keys, AugmentSettings(0.5, 0.25))
    plain, seen = found.batch["frames"], found.jittered
    flipped = found.batch["camera"][:, 0, 2] == 5
    assert (plain[flipped] == IMAGE[:, ::-1]).all() and (plain[~flipped] == IMAGE).all()
    np.testing.assert_allclose(seen[:, 0], seen[:, 2], atol=1e-6)
    assert 0.4 < flipped.mean() < 0.6
    assert 0.15 < (abs(seen - plain / 255).max((1, 2, 3, 4)) > 1e-4).mean() < 0.35


def pairs(count=64, **chances):
    rng = np.random.default_rng(0)
    images = np.broadcast_to(rng.integers(90, 160, (4, 6, 3), np.uint8), (count, 4, 6, 3))
    keys = jax.random.split(jax.random.key(0), count)
    chances = {"flip": 0, "jitter": 0, "swap": 0} | chances
    batch = {"image": images, "depth": images[..., 1] / np.float32(255)}
    found = augment(batch, keys, AugmentSettings(**chances))
    return images / 255, found.seen, found.batch["depth"]


def test_a_label_follows_its_image_through_flips_and_swaps():
    before, images, depths = pairs(flip=0.5, swap=0.5)
    np.testing.assert_allclose(images[..., 1], depths, atol=1e-6)
    forms = [before[0, :, ::x, ::c] for x in (1, -1) for c in (1, -1)]
    counts = [sum(np.allclose(image, form) for image in images) for form in forms]
    assert sum(counts) == 64 and min(counts) > 7


def test_the_supervised_colour_change_is_the_papers():
    before, images, _ = pairs(4, jitter=1)
    for key, found in zip(jax.random.split(jax.random.key(0), 4), images, strict=True):
        own = jax.random.split(key)[0]
        hue, saturation, brightness, contrast = np.asarray(jax.random.uniform(own, (7,)))[3:]
        hsv = colors.rgb_to_hsv(before[0]) * [1, 0.6 + saturation, 1]
        hsv[..., 0] = (hsv[..., 0] + 0.08 * (2 * hue - 1)) % 1
        rgb = colors.hsv_to_rgb(hsv) + 0.05 * (2 * brightness - 1)
        expected = (rgb - rgb.mean((0, 1))) * (0.7 + 0.6 * contrast) + rgb.mean((0, 1))
        np.testing.assert_allclose(found, expected, atol=1e-5)
