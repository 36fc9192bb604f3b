"""The camera's path, from tracked corners and predicted depth, refined together."""

import collections
import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxdepth.sfm import bundle_adjustment as bundle
from jaxdepth.sfm.opencv_tracking import View, corners, follow
from jaxdepth.sfm.tracking import (
    Homography,
    Points,
    apply_homography,
    exists,
    fit_homography,
)

_LINKS = (1, 2, 3, 5, 8)  # how many keyframes apart those are that share corners
_MOVED = 10.0  # pixels of a `View`: the median flow that makes a keyframe
_FEWEST = 12  # corners that place a frame
_SKIPPED = 3  # frames in a row that may fail, as in a flash, before a new piece begins
_NOISE = 0.5  # pixels, of a corner
_DOUBT = 0.25  # of predicted log depth; more than its error, which neighbouring corners share
_METRES = 0.15  # the error of a metric model's log scale


class _Key(NamedTuple):
    view: View
    points: Points
    nearness: Float[np.ndarray, "h w"]  # the predicted log inverse depth
    host: bundle.Host
    from_before: Homography


@dataclasses.dataclass
class Piece:
    """Frames in one coordinate system. Until `finish`, the lists hold the keyframes alone."""

    numbers: list[int] = dataclasses.field(default_factory=list)
    camera_from_world: list[np.ndarray] = dataclasses.field(default_factory=list)
    log_scales: list[float] = dataclasses.field(default_factory=list)  # on the predicted depth
    hosts: list[bundle.Host] = dataclasses.field(default_factory=list)
    # Each other frame: its number, its keyframe's sighting of it, and its pose if that is given.
    between: list[tuple[int, bundle.Host, np.ndarray | None]] = dataclasses.field(
        default_factory=list
    )
    keyframes: set[int] = dataclasses.field(default_factory=set)


class Odometry:
    """`add` each frame in turn, and then `finish`. With `posed`, no pose is solved."""

    def __init__(
        self,
        camera: Float[np.ndarray, "3 3"],
        allowed: Bool[np.ndarray, "h w"] | None,
        metric: bool,
        posed: bool,
    ) -> None:
        self._to_rays, self._noise = np.linalg.inv(camera.astype(float)), _NOISE / camera[0, 0]
        self._allowed, self._metric, self._posed = allowed, metric, posed
        self._keys = collections.deque[_Key](maxlen=max(_LINKS))
        self._pieces, self._failures = [Piece()], 0

    def add(
        self,
        number: int,
        view: View,
        inverse_depth: Float[np.ndarray, "_ _"],
        world_from_camera: Float[np.ndarray, "4 4"] | None,
    ) -> None:
        nearness = np.log(np.maximum(inverse_depth, 0.01 * inverse_depth.mean()))
        given = None if world_from_camera is None else np.linalg.inv(world_from_camera)
        piece, last = self._pieces[-1], self._keys[-1] if self._keys else None
        ends = follow(last.view, view, last.points) if last else np.zeros((0, 2))
        if last is None or (found := exists(ends)).sum() < _FEWEST:
            self._failures += 1
            begun = len(piece.numbers) + len(piece.between) > 1
            if begun and not self._posed and self._failures <= _SKIPPED:
                return
            if last and not self._posed:
                self._pieces.append(piece := Piece())
            self._keys.clear()
            scale = piece.log_scales[-1] if piece.log_scales else 0
            self._add_key(
                number, view, nearness, np.eye(4) if given is None else given, scale, np.eye(3)
            )
            return
        self._failures = 0
        sighting = self._sighted(
            dataclasses.replace(last.host, **_unseen(last.host)), 0, ends, view, nearness
        )
        flow = np.median(np.linalg.norm(ends - last.points, axis=1)[found])
        if flow < _MOVED and found.mean() > 0.5:
            piece.between.append((number, sighting, given))
            return
        pose, scale = self._place(piece, sighting, last.host.nearness, given)
        warp = fit_homography(last.points[found], ends[found])
        self._add_key(number, view, nearness, pose, scale, warp)

    def finish(self) -> list[Piece]:
        """The pieces of more than one frame, each with all its frames in order."""
        for piece in filter(lambda each: each.numbers, self._pieces):
            self._refine(piece)
            piece.keyframes = set(piece.numbers)
            rows = list(zip(piece.numbers, piece.camera_from_world, piece.log_scales, strict=True))
            for number, seen, given in piece.between:
                rows.append(
                    (number, *self._place(piece, seen, piece.hosts[seen.frame].nearness, given))
                )
            rows.sort(key=lambda row: row[0])
            piece.numbers, piece.camera_from_world, piece.log_scales = map(
                list, zip(*rows, strict=True)
            )
        return [piece for piece in self._pieces if len(piece.numbers) > 1]

    def _add_key(
        self,
        number: int,
        view: View,
        nearness: np.ndarray,
        pose: np.ndarray,
        scale: float,
        warp: Homography,
    ) -> None:
        points, piece, self._failures = corners(view, self._allowed), self._pieces[-1], 0
        points = points[exists(points)]
        guess, rays = _sample(nearness, points, view), apply_homography(self._to_rays, points)
        none = (np.zeros(0, int), np.zeros((0, len(points), 2)), np.zeros((0, len(points))))
        key = _Key(
            view,
            points,
            nearness,
            bundle.Host(len(piece.numbers), rays, guess, guess - scale, *none),
            warp,
        )
        for back, other in enumerate(reversed(self._keys), 1):
            if back in _LINKS:
                for first, second, way in ((other, key, warp), (key, other, np.linalg.inv(warp))):
                    ends = follow(first.view, second.view, first.points, way)
                    if exists(ends).sum() >= _FEWEST:
                        self._sighted(
                            first.host, second.host.frame, ends, second.view, second.nearness
                        )
            warp = warp @ other.from_before
        self._keys.append(key)
        piece.numbers.append(number)
        piece.camera_from_world.append(pose)
        piece.log_scales.append(scale)
        piece.hosts.append(key.host)

    def _sighted(
        self, host: bundle.Host, frame: int, ends: Points, view: View, nearness: np.ndarray
    ) -> bundle.Host:
        """Notes where a frame sees the host's corners."""
        assert host.guesses_there is not None
        host.targets = np.append(host.targets, frame)
        host.ends = np.concatenate([host.ends, apply_homography(self._to_rays, ends)[None]])
        host.guesses_there = np.vstack([host.guesses_there, _sample(nearness, ends, view)])
        return host

    def _place(
        self, piece: Piece, seen: bundle.Host, nearness: np.ndarray, given: np.ndarray | None
    ) -> tuple[np.ndarray, float]:
        """One frame's pose and scale, from a keyframe's corners at their present depths."""
        start, scale = piece.camera_from_world[seen.frame], piece.log_scales[seen.frame]
        assert seen.guesses_there is not None
        frames = bundle.Frames.at(np.stack([start, start if given is None else given]))
        if given is None:
            host = bundle.Host(0, seen.rays, nearness, nearness, np.array([1]), seen.ends)
            bundle.adjust(frames, [host], self._noise * np.geomspace(100, 2, 7), doubt=0.01)
        motion = frames.camera_from_world[1] @ np.linalg.inv(start)
        ratio = seen.rays @ motion[2, :2] + motion[2, 2] + np.exp(nearness) * motion[2, 3]
        there = nearness - np.log(np.maximum(ratio, 0.05))
        # Given poses have a unit of their own, which the depths do not have yet.
        scale = (
            scale
            if given is not None and not piece.keyframes
            else float(np.nanmedian(seen.guesses_there[0] - there))
        )
        return frames.camera_from_world[1], scale

    def _refine(self, piece: Piece) -> None:
        if not (hosts := [host for host in piece.hosts if len(host.targets)]):
            return
        frames = bundle.Frames.at(np.array(piece.camera_from_world))
        frames.log_scale = np.array(piece.log_scales)
        if self._posed:
            frames.stiffness[:, :6] = bundle.FIXED
            self._find_unit(frames, hosts)
        if self._posed or self._metric:
            frames.stiffness[:, 6] = _METRES**-2 if self._metric and not self._posed else 0
        bundle.adjust(frames, hosts, self._noise * np.array([16, 8, 4, 2, 2, *[1] * 7]), _DOUBT)
        piece.camera_from_world, piece.log_scales = [*frames.camera_from_world], [*frames.log_scale]

    def _find_unit(self, frames: bundle.Frames, hosts: list[bundle.Host]) -> None:
        """The one factor on all predicted depth that best fits the given poses."""

        def error(scale: float) -> float:
            tried = (
                dataclasses.replace(h, nearness=h.guess - scale)
                for h in hosts[:: len(hosts) // 50 + 1]
            )
            return sum(np.nanmedian(bundle.misses(frames, host)) for host in tried)

        frames.log_scale[:] = scale = min(np.arange(-10, 10, 0.25), key=error)
        for host in hosts:
            host.nearness = host.guess - scale


def _unseen(host: bundle.Host) -> dict[str, Any]:
    return {
        "targets": host.targets[:0],
        "ends": host.ends[:0],
        "guesses_there": host.ends[:0, :, 0],
    }


def _sample(
    values: Float[np.ndarray, "h w"], points: Points, view: View
) -> Float[np.ndarray, " n"]:
    at = (np.nan_to_num(points) + 0.5) * np.divide(values.shape, view.size)[::-1]
    columns, rows = np.clip(at.astype(int), 0, np.subtract(values.shape[::-1], 1)).T
    return np.where(exists(points), values[rows, columns], np.nan)
