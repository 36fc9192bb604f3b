import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from commands import train_words
from fake_kitti import CAMERAS, DAY, DRIVE, SIZE, image_file, scan_file, view
from PIL import Image

from jaxdepth.data.specs import open_dataset


def triplets(root, size=SIZE):
    return open_dataset(f"kitti:{root}").triplets(size)


@pytest.mark.parametrize(("index", "camera"), [(0, 2), (3, 3)])
def test_a_triplet_has_its_own_cameras_frames_and_matrix(clean_kitti, index, camera):
    example = triplets(clean_kitti)[index]
    np.testing.assert_array_equal(example["frames"], [view(index + n, camera)[0] for n in range(3)])
    np.testing.assert_allclose(example["camera"], CAMERAS[camera])


def test_a_resized_jpeg_copy_gives_the_same_camera_and_nearly_the_same_pixels(clean_kitti, kitti):
    for file in kitti.rglob("*.png"):
        small = Image.open(file).resize((128, 48), Image.Resampling.LANCZOS)
        small.save(file.with_suffix(".JPG"), quality=95)
        file.unlink()
    copy, original = (triplets(root, (32, 96))[0] for root in (kitti, clean_kitti))
    np.testing.assert_array_equal(copy["camera"], original["camera"])
    assert copy["camera"][0, 0] == pytest.approx(110 * 96 / 200)
    assert np.abs(copy["frames"] - original["frames"].astype(int)).mean() < 3


def test_each_day_has_its_own_calibration(kitti):
    other = shutil.copytree(kitti / DAY, kitti / "2011_09_28")
    calibration = other / "calib_cam_to_cam.txt"
    calibration.write_text(calibration.read_text().replace("110.0", "130.0"))
    lines = f"{DRIVE} 1 l\n{DRIVE.replace(DAY, other.name, 1)} 1 l\n"
    (kitti / "splits/train_files.txt").write_text(lines)
    assert [triplets(kitti)[n]["camera"][0, 0] for n in range(2)] == [110, 130]


def test_lidar_lands_one_pixel_up_and_left_as_in_the_published_protocol(clean_kitti):
    label = open_dataset(f"kitti:{clean_kitti}").labelled("test")[1].depth
    expected = np.zeros(SIZE)
    expected[2:-1:3, 1:-1:2] = view(7)[1][3::3, 2::2]
    np.testing.assert_allclose(label, expected, rtol=1e-6)


def test_lists_and_calibration_saved_on_windows_read_the_same(clean_kitti, kitti):
    for file in kitti.rglob("*.txt"):
        file.write_text(file.read_text() + "\n \n", encoding="utf-8-sig", newline="\r\n")
    assert triplets(kitti).names == triplets(clean_kitti).names
    np.testing.assert_array_equal(triplets(kitti)[0]["camera"], triplets(clean_kitti)[0]["camera"])


def halve(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2 | 1])


def train_list(text):
    return lambda root: (root / "splits/train_files.txt").write_text(text)


DAMAGE = {
    "0000000003.png (or .jpg) is missing": lambda root: image_file(root, 3).unlink(),
    "0000000003.png: image file is truncated": lambda root: halve(image_file(root, 3)),
    "0000000002.png: it is empty, damaged": lambda root: image_file(root, 2).write_bytes(b""),
    "line 2: frame 0 has no previous": train_list(f"{DRIVE} 1 l\n{DRIVE} 0 l\n"),
    "line 1: the next frame": train_list(f"{DRIVE} 7 l\n"),
    "line 1: expected": train_list(f"{DRIVE} one l\n"),
    "lists no frames": train_list("\n"),
    "No calibration": lambda root: (root / DAY / "calib_cam_to_cam.txt").unlink(),
    "needs a line 'S_rect_02:'": lambda root: (root / DAY / "calib_cam_to_cam.txt").write_text(""),
    "0000000006.bin is truncated": lambda root: halve(scan_file(root, 6)),
    "splits/eigen_zhou/train_files.txt": lambda root: shutil.rmtree(root / "splits"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_stops_training_before_it_starts_and_inspect_lists_it(cli, kitti, tmp_path, message):
    DAMAGE[message](kitti)
    assert message in cli(*train_words(kitti, tmp_path / "run"), status=1)
    assert not (tmp_path / "run").exists()
    assert message in cli("inspect", f"kitti:{kitti}")


def test_inspect_counts_frames_and_usable_examples(cli, kitti, tmp_path):
    image_file(kitti, 4).unlink()
    cli("inspect", f"kitti:{kitti}", "--json", tmp_path / "found.json")
    found = json.loads((tmp_path / "found.json").read_text())
    assert (found["frames"], found["examples"]) == (15, 4)


def test_a_wrong_folder_or_spec_is_explained(cli, kitti):
    assert "holds the days" in cli("inspect", f"kitti:{kitti / DAY}", status=1)
    assert "Did you mean 'kitti'" in cli("inspect", f"kiti:{kitti}", status=1)
    assert "does not exist" in cli("inspect", f"kitti:{kitti}x", status=1)


def test_readers_import_no_jax():
    code = "import sys, jaxdepth.data.specs; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_real_lidar_labels_match_the_reference(real_data):
    frames = open_dataset(f"kitti:{real_data / 'kitti'}").labelled("test")
    for line, expected in json.loads((real_data / "kitti/reference.json").read_text())[
        "labels"
    ].items():
        drive, number, side = line.split()
        depth = frames[frames.names.index(f"{drive} {int(number)} {side}")].depth
        found = {"valid_pixels": (depth > 0).sum(), "mean_depth": depth[depth > 0].mean()}
        assert found == pytest.approx(expected, rel=1e-3)
