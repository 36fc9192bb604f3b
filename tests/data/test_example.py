"""An example's fields, and how each kind follows its image under resizing and cropping."""

import pickle

import numpy as np
import pytest

from jaxdepth import InputError
from jaxdepth.data.example import Example, Kind
from jaxdepth.data.needs import Needs
from jaxdepth.data.resizing import crop_example, fit_labelled, resize_example
from jaxdepth.data.scoring import Scoring

SIZE = (24, 36)
ROWS, COLUMNS = np.indices(SIZE)
IMAGE = np.dstack([4 * COLUMNS, 4 * ROWS, 0 * ROWS]).astype(np.uint8)
CAMERA = np.array([[30, 0, 17.5], [0, 40, 11.5], [0, 0, 1]], np.float32)
POSE = np.arange(16, dtype=np.float32).reshape(4, 4)


def example_of_every_kind():
    """Return an example in which every field tells the column or the row that it came from."""
    fields = {
        "image": IMAGE,
        "infrared": COLUMNS[..., None].astype(np.float32),
        "position": np.dstack([COLUMNS, ROWS]).astype(np.float32),
        "half_size": COLUMNS[::2, ::2].astype(np.float32),
        "classes": (COLUMNS // 2).astype(np.uint8),
        "depth": (1 + COLUMNS).astype(np.float32),
        "corners": np.array([[13, 7, 0.9], [1, 22, 0.4]], np.float32),
        "camera": CAMERA,
        "motion": POSE,
        "exposure": 0.25,
    }
    kinds = {
        "infrared": Kind.IMAGE,
        "position": Kind.DENSE_MAP,
        "half_size": Kind.DENSE_MAP,
        "classes": Kind.SPARSE_MAP,
        "corners": Kind.POINTS,
        "motion": Kind.POSE,
    }
    return Example(fields, kinds)


def test_built_in_names_and_single_numbers_need_no_kind():
    example = Example({"image": IMAGE, "depth": ROWS, "camera": CAMERA, "exposure": 0.25})
    assert example.kinds == {
        "image": Kind.IMAGE,
        "depth": Kind.DEPTH,
        "camera": Kind.CAMERA,
        "exposure": Kind.SCALAR,
    }


def test_the_kind_of_another_array_is_never_guessed():
    with pytest.raises(InputError, match=r"'sky' has no kind.*Kind\.DENSE_MAP"):
        Example({"image": IMAGE, "sky": ROWS < 5})


def test_changes_make_a_copy_that_keeps_the_kinds():
    example = Example({"image": IMAGE, "sky": ROWS < 5}, {"sky": Kind.SPARSE_MAP})
    changed = example.with_fields({"glare": ROWS / 2}, {"glare": Kind.DENSE_MAP}).without("image")
    assert changed.kinds == {"sky": Kind.SPARSE_MAP, "glare": Kind.DENSE_MAP}
    assert list(example) == ["image", "sky"]
    assert pickle.loads(pickle.dumps(changed)).kinds == changed.kinds
    with pytest.raises(TypeError):
        example["sky"] = ROWS


def test_the_image_of_a_triplet_is_its_middle_frame():
    triplet = Example({"frames": np.stack([0 * IMAGE, IMAGE, 0 * IMAGE])})
    np.testing.assert_array_equal(triplet.image, IMAGE)


def test_resizing_moves_every_kind_with_the_image():
    """At a third of the width and half of the height, pixel (x, y) shows (3x + 1, 2y + 0.5)."""
    resized = resize_example(example_of_every_kind(), (12, 12))
    rows, columns = np.indices((12, 12))
    old_columns = 3 * columns + 1
    inside = np.s_[1:-1, 1:-1]  # at the border, a filter has no pixels on one side

    np.testing.assert_allclose(resized["image"][..., 0][inside], 4 * old_columns[inside], atol=1)
    np.testing.assert_allclose(resized["infrared"][..., 0][inside], old_columns[inside], 1e-5)
    old_positions = np.dstack([old_columns, 2 * rows + 0.5])
    np.testing.assert_allclose(resized["position"][inside], old_positions[inside], 1e-5)
    assert resized["half_size"].shape == (12, 12)
    np.testing.assert_array_equal(resized["classes"], old_columns // 2)
    assert resized["classes"].dtype == np.uint8
    np.testing.assert_array_equal(resized["depth"], 1 + old_columns)
    np.testing.assert_allclose(resized["corners"], [[4, 3.25, 0.9], [0, 10.75, 0.4]], atol=1e-6)
    np.testing.assert_allclose(resized["camera"], [[10, 0, 5.5], [0, 20, 5.5], [0, 0, 1]], 1e-6)
    np.testing.assert_array_equal(resized["motion"], POSE)
    assert resized["exposure"] == 0.25
    assert resized.kinds == example_of_every_kind().kinds


def test_cropping_moves_every_kind_with_the_image():
    cropped = crop_example(example_of_every_kind(), top=4, left=10, size=(8, 12))
    rows, columns = np.indices((8, 12))
    old_columns = columns + 10

    np.testing.assert_array_equal(cropped["image"], IMAGE[4:12, 10:22])
    np.testing.assert_array_equal(cropped["infrared"][..., 0], old_columns)
    np.testing.assert_array_equal(cropped["position"], np.dstack([old_columns, rows + 4]))
    np.testing.assert_array_equal(cropped["half_size"], old_columns[::2, ::2])
    np.testing.assert_array_equal(cropped["classes"], old_columns // 2)
    np.testing.assert_array_equal(cropped["depth"], 1 + old_columns)
    np.testing.assert_allclose(cropped["corners"], [[3, 3, 0.9], [np.nan, np.nan, 0.4]])
    np.testing.assert_array_equal(cropped["camera"], [[30, 0, 7.5], [0, 40, 7.5], [0, 0, 1]])
    np.testing.assert_array_equal(cropped["motion"], POSE)
    assert cropped["exposure"] == 0.25


def test_all_frames_of_a_triplet_are_resized_and_cropped():
    triplet = Example({"frames": np.stack([0 * IMAGE, IMAGE, 0 * IMAGE + 9])})
    frames = crop_example(resize_example(triplet, (12, 18)), 2, 3, (8, 10))["frames"]
    assert frames.shape == (3, 8, 10, 3)
    assert (frames[0] == 0).all() and (frames[2] == 9).all()
    assert frames[1, 0, 0].tolist() == [4 * 6.5, 4 * 4.5, 0]


def test_every_point_of_a_sparse_label_lands_on_a_pixel_and_the_nearest_wins():
    depth = np.zeros(SIZE, np.float32)
    depth[0, :2] = (7, 5)
    depth[23, 35] = 9
    resized = resize_example(Example({"image": IMAGE, "depth": depth}), (8, 12))["depth"]
    assert (resized[0, 0], resized[7, 11], np.count_nonzero(resized)) == (5, 9, 2)


@pytest.mark.parametrize(("indoors", "farthest"), [(False, 29), (True, 9)])
def test_labels_past_the_frames_own_cap_become_holes(indoors, farthest):
    scoring = Scoring(max_depth=30, align="none", indoor_max_depth=10)
    frame = Example({"image": IMAGE, "depth": 1.0 + COLUMNS, "indoors": indoors})
    depth = fit_labelled(frame, Needs(SIZE, frozenset({"depth"})), scoring)["depth"]
    np.testing.assert_array_equal(depth, (1 + COLUMNS) * (farthest > COLUMNS))


def test_a_frame_that_keeps_its_shape_covers_the_size():
    frame = Example({"image": IMAGE, "depth": 1.0 + COLUMNS})
    needs = Needs((12, 12), frozenset({"depth"}), keep_shape=True)
    fitted = fit_labelled(frame, needs, Scoring(max_depth=80, align="none"))
    assert fitted["image"].shape[:2] == fitted["depth"].shape == (12, 18)
