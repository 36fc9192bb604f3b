"""KITTI-C's corruptions, and the degradations of training."""

import jax
import numpy as np
import pytest
from scipy import ndimage

from jaxdepth.data.specs import examples
from jaxdepth.evaluation.corruptions import blur
from jaxdepth.evaluation.corruptions.suite import CORRUPTIONS, Condition, at_benchmark_size, corrupt
from jaxdepth.methods.augment.degradation import IMITATED, degrade

pytestmark = pytest.mark.slow

IMAGE = examples("synthetic", "test")[0].image[:96, :160]
OWN = ("dark", "color_quant", "iso_noise")  # RoboDepth's, which the package lacks
FIXED = ("brightness", "contrast", "defocus_blur", "zoom_blur", "pixelate", "jpeg_compression")


def ours(name, severity, frame="a", image=IMAGE):
    """Return our corruption of an image, seeded by a frame's name."""
    return corrupt(image, frame, Condition(name, severity)).astype(float)


@pytest.fixture(scope="module")
def package():
    return pytest.importorskip("imagecorruptions", exc_type=ImportError)  # it needs libGL


@pytest.mark.parametrize("name", FIXED)
def test_those_without_randomness_equal_the_packages(package, name):
    for severity in range(1, 6):
        difference = ours(name, severity) - package.corrupt(IMAGE, severity, name)
        # SciPy's zoom, which the package uses, can round its last row or column out of the image.
        assert np.abs(difference[:-1, :-1]).max() <= 1


def test_the_trail_of_motion_blur_is_the_packages(package):
    for degrees in (-100, -31, 17):
        expected = package.corruptions._motion_blur(IMAGE, 15, 8, degrees)
        np.testing.assert_allclose(blur.streak(IMAGE * 1.0, 30, 8, degrees), expected, atol=1e-3)


@pytest.mark.parametrize("name", [name for name in CORRUPTIONS if name not in (*FIXED, *OWN)])
def test_the_random_ones_have_the_packages_statistics(package, name):
    def statistics(image):
        slopes = [np.abs(np.diff(image, axis=axis)).mean() for axis in (0, 1)]
        return image.mean(), np.abs(image - IMAGE).mean(), *slopes

    np.random.seed(0)
    for severity in range(1, 6):
        seeds = [{"seed": n} if name in ("glass_blur", "impulse_noise") else {} for n in range(12)]
        images = [package.corrupt(IMAGE, severity, name, **seed) for seed in seeds]
        expected = [statistics(image.astype(float)) for image in images]
        actual = [statistics(ours(name, severity, str(n))) for n in range(12)]
        standard_error = np.sqrt((np.var(expected, 0) + np.var(actual, 0)) / 11)
        gap = np.abs(np.mean(actual, 0) - np.mean(expected, 0))
        assert (gap < 4 * standard_error + 0.01 * np.mean(expected, 0)).all(), severity


def test_robodepths_own_three():
    np.testing.assert_array_equal(ours("color_quant", 2), IMAGE & 0b11110000)
    grey = np.full((200, 200, 3), 128, np.uint8)
    assert ours("iso_noise", 1, image=grey).std() / 255 == pytest.approx(
        np.hypot(0.056, (0.502 / 25) ** 0.5), rel=0.02
    )
    grey[0, :2] = [[0], [255]]
    night = ours("dark", 2, image=grey) / 255
    assert night.mean() == pytest.approx(0.5 * 0.502**2 - 0.5 / 255, rel=0.01)
    assert night.std() == pytest.approx(np.hypot(0.012, (0.126 / 250) ** 0.5), rel=0.02)


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_frames_name_seeds_it_and_severity_adds_damage(name):
    np.testing.assert_array_equal(ours(name, 3), ours(name, 3))
    assert np.array_equal(ours(name, 3), ours(name, 3, "b")) == (name in (*FIXED, "color_quant"))
    mild = np.mean([abs(ours(name, 1, frame) - IMAGE) for frame in "abcd"])
    severe = np.mean([abs(ours(name, 5, frame) - IMAGE) for frame in "abcd"])
    assert 0 < mild < severe
    with np.errstate(all="raise", under="ignore"):
        assert ours(name, 5, image=np.zeros((32, 64, 3), np.uint8)).shape == (32, 64, 3)


@pytest.mark.parametrize(
    ("size", "expected"),
    [((375, 1242), (192, 640)), ((370, 1224), (192, 640)), ((240, 320), (480, 640))],
)
def test_frames_are_corrupted_at_the_benchmarks_size(size, expected):
    assert at_benchmark_size(np.zeros((*size, 3), np.uint8)).shape[:2] == expected


def test_degradation_follows_each_examples_key_and_has_no_direction():
    assert set(IMITATED) <= CORRUPTIONS.keys() - {"snow", "frost", "motion_blur"}
    spot = np.zeros((65, 65, 3), np.float32)
    spot[30:35, 30:35] = 1
    images = np.stack([spot] * 200)
    keys = jax.random.split(jax.random.key(0), 200)
    degraded = np.asarray(jax.jit(degrade)(images, keys, 0.5))
    assert degraded.min() >= 0 and degraded.max() <= 1
    assert 0.4 < np.mean(np.abs(degraded - spot).max((1, 2, 3)) > 1e-3) < 0.6
    np.testing.assert_allclose(
        jax.jit(degrade)(images[:2], keys[5:7], 0.5), degraded[5:7], atol=1e-5
    )
    mean = ndimage.uniform_filter(degraded.mean((0, 3)), 3)
    np.testing.assert_allclose(mean, mean.T, atol=0.01)
