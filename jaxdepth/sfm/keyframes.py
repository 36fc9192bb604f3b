"""Choosing frames by how far the view has moved since the last chosen one.

Lengths are in the pixels of a `View`. Time plays no part, so the frame rate may be any, or vary.
"""

import collections
import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, UInt8

from jaxdepth.formats.clips import Frame
from jaxdepth.sfm import tracking
from jaxdepth.sfm.trackers import TRACKERS
from jaxdepth.sfm.tracking import Points, View, exists

PARALLAX = 1.5  # what a quarter of the points must stray from one plane's motion
_MOVED = 1.5  # the least median flow that is not a stop
_FAR = 45.0  # a median flow that is enough even without parallax
_FADING, _LOST = 0.5, 0.2  # shares of the points that can still be followed
_LONGEST_SKIP = 10  # frames
_UNCHANGED = 0.04  # of the contrast; a frame this close to the last one is not even tracked


@dataclasses.dataclass
class Keyframe:
    """Its corners, and where they are in the keyframes beside it. None at a shot's ends."""

    number: int
    image: UInt8[np.ndarray, "h w 3"]
    view: View
    points: Points
    before: Points | None = None
    after: Points | None = None
    parallax: float = 0.0  # towards the next keyframe


class _Step(NamedTuple):
    """From a keyframe to a later frame."""

    ends: Points
    share: float
    flow: float = 0.0
    parallax: float = 0.0

    @property
    def usable(self) -> bool:
        return self.share >= _LOST and self.flow >= _MOVED


def choose_keyframes(
    frames: Iterable[Frame], allowed: Bool[np.ndarray, "vh vw"] | None, tracker: str = "opencv"
) -> Iterator[Keyframe]:
    """It holds three frames at most. Where the points are lost at once, a new shot begins."""
    chosen = TRACKERS[tracker]

    def measure(key: Keyframe, view: View) -> _Step:
        return _judged(key, chosen.follow(key.view, view, key.points))

    def begin(number: int, image: np.ndarray, view: View) -> Keyframe:
        return Keyframe(number, image, view, chosen.corners(view, allowed))

    def link(key: Keyframe, step: _Step, later: Keyframe) -> Keyframe:
        key.after, key.parallax = step.ends, step.parallax
        gaps.append(later.number - key.number)
        later.before = measure(later, key.view).ends
        return later

    key, last, spare = None, None, None
    gaps = collections.deque([1], maxlen=3)
    for number, _, convert in frames:
        # At a high frame rate, most of the way to the next keyframe need not be looked at.
        if key and number - key.number < min(min(gaps) * 3 // 4, _LONGEST_SKIP):
            continue
        view = chosen.View(image := convert())
        if last and _unchanged(last, view):
            continue
        last = view
        if key is None:
            key = begin(number, image, view)
            continue
        step = measure(key, view)
        if step.share < _LOST and spare:  # fall back on the last frame that could be followed
            done, key = key, link(key, spare[0], begin(*spare[1]))
            yield done
            step = measure(key, view)
        spare = None
        if step.usable and (step.parallax >= PARALLAX or step.flow >= _FAR or step.share < _FADING):
            done, key = key, link(key, step, begin(number, image, view))
            yield done
        elif step.usable:
            spare = (step, (number, image, view))
        elif step.share < _FADING:  # a cut, even if a timestamp stayed where it was
            yield key
            gaps.append(1)
            key = begin(number, image, view)
    if key:
        yield key


def _unchanged(first: View, second: View) -> bool:
    a, b = first.levels[2], second.levels[2]
    return bool(np.abs(a - b).mean() <= _UNCHANGED * a.std())


def _judged(key: Keyframe, ends: Points) -> _Step:
    if (found := exists(ends)).sum() < 12:
        return _Step(ends, 0.0)
    share, flow = found.sum() / exists(key.points).sum(), np.hypot(*(ends - key.points).T)
    if (median := float(np.median(flow[found]))) < _MOVED:
        return _Step(ends, share, median)
    ends[flow < 0.2] = np.nan  # it travels with the camera: a bonnet, a logo, the car ahead
    start, end = key.points[exists(ends)], ends[exists(ends)]
    strays = tracking.apply_homography(tracking.fit_homography(start, end), start) - end
    return _Step(ends, share, median, float(np.percentile(np.hypot(*strays.T), 75)))
