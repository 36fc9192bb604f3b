"""Flips, zooms and colour changes, and how each kind of field follows them."""

import colorsys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib import colors
from PIL import Image, ImageEnhance
from term_inputs import network

from jaxdepth import InputError
from jaxdepth.extend import Kind
from jaxdepth.methods.augment.colour import jitter_frames, jitter_images
from jaxdepth.methods.augment.distortion import distort
from jaxdepth.methods.augment.pipeline import augment
from jaxdepth.methods.setup import Setup
from jaxdepth.runtime.settings import Values

IMAGE = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def augmented(batch, kinds=None, own=None, **chances):
    """Augment a batch, with every chance 0 but these."""
    values = {
        f"augment.{name}": chance for name, chance in {"flip": 0, "jitter": 0, **chances}.items()
    }
    keys = jax.random.split(jax.random.key(0), len(next(iter(batch.values()))))
    setup = Setup(Values(values), network())
    return jax.jit(lambda batch: augment(batch, kinds or {}, keys, setup, own or {})[:4])(batch)


def jittered(amounts):
    return jitter_frames(jnp.array(IMAGE / 255)[None, None], jnp.array([amounts], float))[0, 0]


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
    batch, _, seen, _ = augmented({"frames": frames, "camera": camera}, flip=0.5, jitter=0.25)
    plain = batch["frames"]
    flipped = batch["camera"][:, 0, 2] == 5
    assert (plain[flipped] == IMAGE[:, ::-1]).all() and (plain[~flipped] == IMAGE).all()
    np.testing.assert_allclose(seen[:, 0], seen[:, 2], atol=1e-6)
    assert 0.4 < flipped.mean() < 0.6
    assert 0.15 < (abs(seen - plain / 255).max((1, 2, 3, 4)) > 1e-4).mean() < 0.35


def test_a_label_follows_its_image_through_flips_and_swaps():
    images = np.broadcast_to(IMAGE, (64, *IMAGE.shape))
    batch = {"image": images, "depth": images[..., 1] / np.float32(255)}
    batch, _, _, seen = augmented(batch, flip=0.5, swap=0.5)
    np.testing.assert_allclose(seen[..., 1], batch["depth"], atol=1e-6)
    forms = [IMAGE[:, ::columns, ::channels] / 255 for columns in (1, -1) for channels in (1, -1)]
    counts = [sum(np.allclose(image, form) for image in np.asarray(seen)) for form in forms]
    assert sum(counts) == 64 and min(counts) > 7


def test_the_supervised_colour_change_is_the_papers():
    rng = np.random.default_rng(0)
    image = rng.uniform(0.35, 0.6, (4, 6, 3)).astype(np.float32)
    draws = rng.random((1, 4), np.float32)
    hue, saturation, brightness, contrast = draws[0]
    hsv = colors.rgb_to_hsv(image) * [1, 0.6 + saturation, 1]
    hsv[..., 0] = (hsv[..., 0] + 0.08 * (2 * hue - 1)) % 1
    rgb = colors.hsv_to_rgb(hsv) + 0.05 * (2 * brightness - 1)
    expected = (rgb - rgb.mean((0, 1))) * (0.7 + 0.6 * contrast) + rgb.mean((0, 1))
    result = jax.jit(jitter_images)(image[None], draws, np.array([True]), np.array([False]))
    np.testing.assert_allclose(result[0], expected, atol=1e-5)


ROWS, COLUMNS = np.mgrid[:32, :48].astype(np.float32)
CAMERA = np.array([[40, 0, 20], [0, 50, 15], [0, 0, 1]], np.float32)
KINDS = {
    "place": Kind.DENSE_MAP,
    "half": Kind.DENSE_MAP,
    "column": Kind.SPARSE_MAP,
    "corner": Kind.POINTS,
    "motion": Kind.POSE,
    "wind": Kind.SCALAR,
}


def examples_that_know_their_places(count=12):
    """Every map holds the column, or the column and the row, of its pixel."""
    motion = np.eye(4, dtype=np.float32)
    motion[:3, 3] = [1, 2, 3]
    example = {
        "image": np.dstack([5 * COLUMNS] * 3).astype(np.uint8),
        "place": np.dstack([COLUMNS, ROWS]),
        "half": COLUMNS[::2, ::2] + 0.5,
        "column": COLUMNS.astype(np.int32),
        "corner": np.float32([[22, 14, 7], [0, 0, 7]]),
        "motion": motion,
        "wind": np.float32([1, 2]),
        "depth": np.full((32, 48), 6, np.float32),
        "camera": CAMERA,
    }
    return {name: np.stack([array] * count) for name, array in example.items()}


def test_every_kind_of_field_flips_and_zooms_with_the_image():
    batch, *_ = jax.device_get(
        augmented(examples_that_know_their_places(), KINDS, flip=0.5, zoom=0.8)
    )
    inner = np.s_[:, 2:-2, 2:-2]
    came_from = batch["place"]
    flipped = came_from[:, 0, 0, 0] > came_from[:, 0, -1, 0]
    assert 0 < flipped.sum() < len(flipped) and np.ptp(came_from[..., 0], axis=(1, 2)).min() < 35

    np.testing.assert_allclose(batch["image"][..., 0] / 5, came_from[..., 0], atol=0.11)
    np.testing.assert_allclose(batch["column"], came_from[..., 0], atol=0.501)
    in_pairs = came_from[:, ::2, :, 0].reshape(-1, 16, 24, 2).mean(axis=-1)
    np.testing.assert_allclose(batch["half"][inner], in_pairs[inner], atol=1e-3)
    for example, (column, row, extra) in enumerate(batch["corner"][:, 0]):
        np.testing.assert_allclose(
            came_from[example, round(row), round(column)], [22, 14], atol=0.51
        )
        assert extra == 7
    assert np.isnan(batch["corner"][:, 1, :2]).any()  # a zoom has cut it off

    # Each pixel stays on its ray, of which a flip negates x.
    pixels = np.dstack([COLUMNS, ROWS, np.ones_like(ROWS)])
    rays = np.einsum("bij,hwj->bhwi", np.linalg.inv(batch["camera"]), pixels)
    rays[flipped, ..., 0] *= -1
    np.testing.assert_allclose((rays @ CAMERA.T)[..., :2][inner], came_from[inner], atol=2e-3)
    np.testing.assert_array_equal(batch["motion"][:, 0, 3], np.where(flipped, -1, 1))
    assert (batch["motion"][:, 1:3, 3] == [2, 3]).all()
    assert (batch["wind"] == [1, 2]).all() and (batch["depth"] == 6).all()


def test_without_a_camera_a_zoom_brings_the_scene_nearer():
    batch = examples_that_know_their_places()
    del batch["camera"]
    batch, *_ = augmented(batch, KINDS, zoom=0.5)
    pixel_step = batch["place"][:, 9, 10, 0] - batch["place"][:, 9, 9, 0]
    assert pixel_step.min() < 0.8
    np.testing.assert_allclose(batch["depth"][:, 0, 0], 6 * pixel_step, rtol=1e-4)


def test_a_field_without_a_kind_is_refused():
    with pytest.raises(InputError, match="'sky' has no kind"):
        augmented({"image": IMAGE[None], "sky": IMAGE[None, ..., 0]})


def test_an_augmentation_of_ones_own_has_its_chance_and_its_own_keys():
    def dim(example, key):
        return example | {"image": example["image"] * jax.random.uniform(key, maxval=0.9)}

    images = np.full((200, 2, 2, 3), 250, np.uint8)
    batch, image, _, seen = augmented({"image": images}, own={"dim": dim}, dim=0.25)
    levels = batch["image"][:, 0, 0, 0]
    assert 30 < np.sum(levels < 250) < 70 and len(np.unique(levels)) > 25
    np.testing.assert_array_equal(seen, image)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda example, key: {"image": example["image"]}, "drops the field 'depth'"),
        (lambda example, key: example | {"depth": example["depth"][1:]}, "changes the shape"),
    ],
)
def test_an_augmentation_must_keep_the_fields_and_their_shapes(function, message):
    with pytest.raises(InputError, match=message):
        augmented({"image": IMAGE[None], "depth": np.ones((1, 6, 8))}, own={"bad": function}, bad=1)


def test_distortion_touches_its_fraction_of_the_images_and_stays_in_range():
    image = np.random.default_rng(0).random((16, 24, 3), np.float32)
    images = np.broadcast_to(image, (64, *image.shape))
    keys = jax.random.split(jax.random.key(0), 64)
    distorted = jax.jit(distort, static_argnums=2)(images, keys, 0.5)
    assert distorted.min() >= 0 and distorted.max() <= 1
    assert 20 < np.any(distorted != images, axis=(1, 2, 3)).sum() < 44
