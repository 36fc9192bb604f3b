"""Which frames of a clip become keyframes, and where its shots end."""

import numpy as np
from fake_video import SIZE, shot, walk

from jaxdepth.formats.clips import Frame
from jaxdepth.sfm.keyframes import choose_keyframes


def keyframes_and_shot_ends(images):
    frames = [Frame(number, 0, image.copy) for number, image in enumerate(images)]
    keyframes = list(choose_keyframes(frames, None))
    ends = [keyframe.number for keyframe in keyframes if keyframe.after is None]
    return [keyframe.number for keyframe in keyframes], ends


def test_a_stop_is_skipped_and_a_cut_is_never_crossed_even_under_a_timestamp():
    rng = np.random.default_rng(0)
    stop = [np.clip(walk(3)[2] + rng.normal(0, 2, (*SIZE, 3)), 0, 255) for _ in range(4)]
    other_scene = [image[::-1, ::-1] for image in walk(3)]
    images = np.array([*walk(3), *stop, *walk(5)[3:], *other_scene]).astype(np.uint8)
    images[:, :16, :96] = np.kron(rng.integers(0, 2, (4, 24, 1)), np.full((4, 4, 3), 255))
    keyframes, ends = keyframes_and_shot_ends(images)
    assert set(keyframes) - {7} == {0, 1, 2, 8, 9, 10, 11}  # frame 7 has barely enough parallax
    assert ends == [8, 11]


def test_slow_motion_gets_neighbours_that_are_further_apart():
    keyframes, ends = keyframes_and_shot_ends([shot(n / 6)[0] for n in range(19)])
    assert len(ends) == 1
    assert 3 <= len(keyframes) <= 7
    assert min(np.diff(keyframes)) >= 3


def test_dim_frames_are_followed_too():
    assert keyframes_and_shot_ends([image // 8 for image in walk(3)]) == ([0, 1, 2], [2])
