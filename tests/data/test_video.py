"""From video files to training examples."""

import json
import re
from fractions import Fraction

import jax
import numpy as np
import pytest
from fake_video import CAMERA, FOV, SIZE, STEP, pose, shot, walk, write_video
from PIL import Image

from jaxdepth import InputError, geometry
from jaxdepth.data.specs import open_dataset
from jaxdepth.formats.clips import Clip, Frame
from jaxdepth.formats.discovery import find_clips
from jaxdepth.sfm.keyframes import choose_keyframes


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    times = [0, 0.1, 0.2, 0.5, 0.6, 0.9, 1.0, 1.1]
    return write_video(tmp_path_factory.mktemp("video") / "my walk, 1.MOV", walk(), times=times)


def examples(spec):
    return open_dataset(str(spec)).triplets(SIZE)


def numbers(samples):
    return [int(name.split()[-1]) for name in samples.names]


def chosen(images, tracker="opencv"):
    keys = list(
        choose_keyframes([Frame(n, 0, x.copy) for n, x in enumerate(images)], None, tracker)
    )
    return [k.number for k in keys], [k.number for k in keys if k.after is None]


@pytest.mark.parametrize(
    "options",
    [
        {"turn": 90},
        {"turn": -90},
        {"turn": 180},
        {"pixels": "yuv420p10le", "codec": "hevc"},
        {"color_range": 2},
        {"colorspace": 1},
    ],
    ids=str,
)
def test_frames_read_as_a_player_shows_them(tmp_path, options):
    # With fewer than three frames, x265 takes its decoding times from uninitialised memory.
    images = [(image[..., :1] * 0.4 + [150, 60, 0]).astype("u1") for image in walk(3)]
    file = write_video(tmp_path / "a.mp4", images, **options)
    found = [frame.image() for frame in Clip("a", file).frames()]
    assert np.abs(np.stack(found) - np.array(images, float)).mean() < 2.5


def test_wide_pixels_are_made_square(tmp_path):
    file = write_video(tmp_path / "a.mp4", walk(1), sample_aspect_ratio=Fraction(4, 3))
    assert Clip("a", file).measure() == ((128, 256), 1)


def test_tracks_land_where_true_depth_and_motion_put_them(clip):
    samples = examples(f"{clip},fov={FOV}")
    n, example = numbers(samples)[1], samples[1]
    np.testing.assert_allclose(example["camera"], CAMERA, atol=1e-3)
    assert np.abs(example["frames"] - np.array(walk()[n - 1 : n + 2], float)).mean() < 2
    for side in (0, 2):
        motion = np.linalg.inv(pose(n + side - 1)) @ pose(n)
        flow = jax.jit(geometry.reproject)(shot(n)[1], CAMERA, motion.astype("f4"))
        tracks = example["tracks"][:, ~np.isnan(example["tracks"][side, :, 0])]
        misses = jax.jit(geometry.sample_bilinear)(flow, tracks[1:2])[0] - tracks[side]
        assert len(misses) > 80 and np.percentile(np.hypot(*misses.T), 75) < 0.4


def test_a_stop_is_skipped_and_a_cut_is_never_crossed_even_under_a_timestamp():
    rng, other = np.random.default_rng(0), [image[::-1, ::-1] for image in walk(3)]
    stop = [np.clip(walk()[2] + rng.normal(0, 2, (*SIZE, 3)), 0, 255) for _ in range(4)]
    images = np.array([*walk(3), *stop, *walk(5)[3:], *other]).astype("u1")
    images[:, :16, :96] = np.kron(rng.integers(0, 2, (4, 24, 1)), np.full((4, 4, 3), 255))
    assert chosen(images, "numpy") == ([0, 1, 2, 7, 8, 9, 10, 11], [8, 11])
    keys, ends = chosen(images)  # frame 7 has barely enough parallax
    assert ([n for n in keys if n != 7], ends) == ([0, 1, 2, 8, 9, 10, 11], [8, 11])


def test_slow_motion_gets_neighbours_that_are_further_apart():
    slow, ends = chosen([shot(n / 6)[0] for n in range(19)])
    assert len(ends) == 1 and 3 <= len(slow) <= 7 and min(np.diff(slow)) >= 3


def test_dim_frames_are_followed_too():
    assert chosen([image // 8 for image in walk(3)]) == ([0, 1, 2], [2])


def test_a_camera_that_never_moves_is_refused(cli, tmp_path):
    images = np.array([walk(1)[0]] * 8)
    for n, image in enumerate(images):  # someone passes by
        image[40:100, 10 * n : 10 * n + 30] = walk(2)[1][40:100, :30]
    file = write_video(tmp_path / "tripod.mp4", images)
    words = ("train", "video", "--data", file, "--workdir", tmp_path / "run")
    assert "camera never moves" in cli(*words, status=1) and not (tmp_path / "run").exists()


def test_the_focal_length_is_learned_unless_the_motion_hides_it(cli, tmp_path):
    write_video(tmp_path / "videos/turning.mp4", walk(14))
    sliding = [shot(0, right=0.2 * n)[0] for n in range(12)]
    write_video(tmp_path / "videos/more/sliding.MKV", sliding)
    (tmp_path / "videos/._turning.mp4").write_text("not a video")
    printed = cli("inspect", tmp_path / "videos", "--json", tmp_path / "found.json")
    found = json.loads((tmp_path / "found.json").read_text())
    learned, assumed = (found["clips"][n]["camera"] for n in ("turning.mp4", "more/sliding.MKV"))
    assert found["frames"] == 26 and (learned["source"], assumed["source"]) == (
        "learned",
        "assumed",
    )
    assert learned["matrix"][0][0] == pytest.approx(CAMERA[0, 0], rel=0.05)
    assert "does not tell the focal length" in printed


def test_a_clip_is_decoded_once_and_again_when_it_changes(tmp_path, capsys):
    file = write_video(tmp_path / "a.mp4", walk(3))
    assert [len(examples(file)) for _ in range(2)] == [1, 1]
    assert capsys.readouterr().err.count("Reading") == 1
    assert numbers(examples(write_video(file, walk(4)))) == [1, 2]


def test_a_folder_of_frames_is_read_in_the_order_of_its_numbers(tmp_path):
    for n, image in enumerate(walk(5), start=8):
        Image.fromarray(image).save(tmp_path / f"shot {n}.PNG")
    assert [file.stem[5:] for file in find_clips(tmp_path)[0][0].pictures] == [
        *map(str, range(8, 13))
    ]
    assert numbers(examples(f"{tmp_path},frames=1:")) == [2, 3]
    Image.new("RGB", (50, 50)).save(tmp_path / "shot 9.PNG")
    with pytest.raises(InputError, match=r"shot 9\.PNG has shape"):
        examples(tmp_path)


def test_a_mask_keeps_tracks_and_losses_off_a_bonnet(clip, tmp_path):
    mask = np.full((64, 96), 255, np.uint8)
    mask[48:] = 0
    Image.fromarray(mask).save(tmp_path / "bonnet.png")
    example = examples(f"{clip},mask={tmp_path}/bonnet.png")[0]
    assert example["mask"][:95].all() and not example["mask"][97:].any()
    assert 80 < np.nanmax(example["tracks"][1, :, 1]) < 96


def test_speeds_follow_a_varying_frame_rate_and_poses_follow_the_frames(clip, tmp_path):
    (tmp_path / "my walk, 1.csv").write_text("Time,lat,Speed_kmh\n0,1,36\n2,1,36\n")
    np.savetxt(tmp_path / "poses.txt", [pose(n).ravel() for n in range(8)])
    timed = examples(f"{clip},speeds={tmp_path}/{{name}}.csv")
    np.testing.assert_allclose(timed[numbers(timed).index(2)]["travel"], [1, 3], rtol=1e-5)
    np.testing.assert_allclose(examples(f"{clip},poses={tmp_path}/poses.txt")[0]["travel"], STEP)


def test_a_stereo_pair_gives_metres_and_a_swapped_one_is_refused(tmp_path):
    left = write_video(tmp_path / "left.mp4", walk(3))
    right = write_video(tmp_path / "right.mp4", walk(3, right=0.3))
    example = examples(f"{left},fov={FOV},right={right},baseline=0.3")[0]
    found = example["stereo_depth"] > 0
    columns, rows = example["tracks"][1, found].round().astype(int).T
    errors = example["stereo_depth"][found] / shot(1)[1][rows, columns] - 1
    assert found.sum() > 80 and np.median(np.abs(errors)) < 0.03
    with pytest.raises(InputError, match="swapped"):
        examples(f"{right},right={left},baseline=0.3")


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("fovv=60", "", "Did you mean 'fov'"),
        ("fov=1.2", "", "between 5 and 170"),
        ("camera_height=5ft", "", "such as 1.3 or 130cm"),
        ("frames=5:2", "", "FIRST:END"),
        ("frames=50:", "", "none from frame 50"),
        ("baseline=0.1", "", "needs both"),
        ("mask=nothing.png", "", "does not exist"),
        ("camera=FILE", "1500 1500 960 540", "upright frames"),
        ("camera=FILE", "150 0 0\n0 150 0\n96 64 1", "the matrix fx 0 cx"),
        ("speeds=FILE", "0,1\n1,1", "header time,speed"),
        ("speeds=FILE", "time,speed\n0,1,5\n", "more cells"),
        ("speeds=FILE", "time,speed\n#DIV/0!,1\n1,1", "line 2"),
        ("depths=FILE", "frame;x;y;depth\n0;1.100;5;2,5", "decimal commas"),
        ("speeds=FILE", "time,speed\n1700000000,1\n1700000001,1", "from the start of the video"),
        ("speeds=FILE", "time,speed\n0,0\n1,0", "stands still"),
        ("poses=FILE", "1 0 0 0 0 1 0 0 0 0 1 0\n" * 3, "3 poses"),
        ("poses=FILE", "0 0 0 0 0 0 1", "12 or 16"),
        ("depths=FILE", "frame,x,y,depth\n0,500,5,2", "outside the frame"),
        ("depths=FILE", "frame,x,y,depth\n0,5,5,2000", "millimetres"),
        ("frames=0:3,depths=FILE", "frame,x,y,depth\n7,5,5,2", "names frame 7"),
    ],
)
def test_bad_options_name_their_cause(clip, tmp_path, option, text, message):
    (tmp_path / "file").write_text(text)
    with pytest.raises(InputError, match=message):
        examples(f"{clip},{option.replace('FILE', str(tmp_path / 'file'))}")


def test_a_damaged_video_says_how_much_of_it_is_sound(tmp_path):
    data = bytearray((file := write_video(tmp_path / "a.mp4", walk(14))).read_bytes())
    data[len(data) // 2 : len(data) * 3 // 4] = bytes(len(data) * 3 // 4 - len(data) // 2)
    file.write_bytes(data)
    with pytest.raises(InputError, match="is damaged after frame") as error:
        examples(file)
    assert len(examples(f"{file}{re.search(r',frames=0:[0-9]+', str(error.value))[0]}")) > 0


def test_what_is_no_video_is_named(cli, clip, clean_kitti, tmp_path):
    (tmp_path / "cut.mp4").write_bytes(clip.read_bytes()[:3000])
    (tmp_path / "list.mp4").write_text(f"ffconcat version 1.0\nfile '{clip.name}'\n")
    for name in ("cut.mp4", "list.mp4"):
        with pytest.raises(InputError, match=f"Cannot read the video .*{name}"):
            examples(tmp_path / name)
    assert f"kitti:{clean_kitti}" in cli("inspect", clean_kitti, status=1)
    assert "Did you mean 'kitti'" in cli("inspect", "kiti:/data", status=1)
    assert "does not exist" in cli("inspect", tmp_path / "clip.mp4", status=1)
    words = ("--data", f"{clip},camera_height=1.5", "--workdir", tmp_path / "run")
    assert "cannot learn metres" in cli("train", "fast", *words, status=1)
    assert "no depth labels" in cli("train", "regression", *words, status=1)


def test_the_real_walks_focal_length(real_data):
    video = open_dataset(f"{real_data}/walk/walk.mp4,frames=0:60")
    (camera,) = video.capture((192, 288)).cameras.values()
    truth = np.loadtxt(real_data / "walk/K.txt")[0, 0]
    assert camera.source == "learned" and camera.matrix[0, 0] == pytest.approx(truth, rel=0.1)
