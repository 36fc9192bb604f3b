"""Find the camera's path from tracked corners and predicted depth, and refine both together."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxdepth.sfm import bundle_adjustment as bundle
from jaxdepth.sfm.homography import Homography, Points, apply_homography, fit_homography
from jaxdepth.sfm.tracking import View, find_corners, follow, is_tracked

_LINKS = (1, 2, 3, 5, 8)  # keyframes that are so far apart share corners
_KEYFRAME_FLOW = 10.0  # the median flow that makes a keyframe, in the pixels of a `View`
_MIN_TRACKED = 12  # the fewest corners that place a frame
_MAX_FAILURES = 3  # frames in a row that may fail, as in a flash, before a new piece begins
_CORNER_SIGMA = 0.5  # pixels
_DEPTH_SIGMA = 0.25  # of predicted log depth; more than its error, which nearby corners share
_METRIC_SIGMA = 0.15  # of a metric model's log scale

Pose = Float[np.ndarray, "4 4"]  # camera_from_world


@dataclasses.dataclass
class Piece:
    """Frames that are placed in one coordinate system, in order.

    Attributes:
        numbers: of the frames in their clip.
        log_scales: the logarithm of the factor that takes each frame's predicted depth to the
            unit of the poses.
        keyframes: the numbers of the frames that took part in the bundle adjustment.
    """

    numbers: list[int]
    camera_from_world: Float[np.ndarray, "f 4 4"]
    log_scales: Float[np.ndarray, " f"]
    keyframes: set[int]


class _Input(NamedTuple):
    """A frame as it was added."""

    number: int
    view: View
    log_inverse_depth: Float[np.ndarray, "h w"]  # as predicted


class _RecentKeyframe(NamedTuple):
    """What is needed to link a keyframe to the next few."""

    frame: _Input
    corners: Points
    host: bundle.Host
    warp_from_previous: Homography


@dataclasses.dataclass
class _GrowingPiece:
    """The keyframes of a piece so far, and the other frames, which are placed at the end."""

    numbers: list[int] = dataclasses.field(default_factory=list)
    poses: list[Pose] = dataclasses.field(default_factory=list)
    log_scales: list[float] = dataclasses.field(default_factory=list)
    hosts: list[bundle.Host] = dataclasses.field(default_factory=list)
    # Each has its number, where it sees the last keyframe's corners, and its pose if that is given.
    others: list[tuple[int, bundle.Host, Pose | None]] = dataclasses.field(default_factory=list)


class Odometry:
    """Place the frames of a clip: `add` each in turn, and then `finish`.

    Args:
        camera: in the pixels of a `View`.
        mask: false where no corner may lie.
        metric: whether the predicted depth is in metres.
        has_poses: whether every frame comes with its pose. Then only the scales are solved.
    """

    def __init__(
        self,
        camera: Float[np.ndarray, "3 3"],
        mask: Bool[np.ndarray, "h w"] | None,
        metric: bool,
        has_poses: bool,
    ) -> None:
        self._to_rays = np.linalg.inv(camera.astype(float))
        self._ray_sigma = _CORNER_SIGMA / camera[0, 0]
        self._mask = mask
        self._metric = metric
        self._has_poses = has_poses
        self._recent = collections.deque[_RecentKeyframe](maxlen=max(_LINKS))
        self._pieces = [_GrowingPiece()]
        self._failures = 0

    def add(
        self,
        number: int,
        view: View,
        inverse_depth: Float[np.ndarray, "h w"],
        world_from_camera: Float[np.ndarray, "4 4"] | None,
    ) -> None:
        """Take the next frame, with its predicted inverse depth at any size."""
        floor = 0.01 * inverse_depth.mean()
        frame = _Input(number, view, np.log(np.maximum(inverse_depth, floor)))
        given_pose = None if world_from_camera is None else np.linalg.inv(world_from_camera)
        if not self._recent:
            self._start_again(frame, given_pose)
            return
        last = self._recent[-1]
        ends = follow(last.frame.view, view, last.corners)
        tracked = is_tracked(ends)
        if tracked.sum() < _MIN_TRACKED:
            self._handle_failure(frame, given_pose)
            return

        self._failures = 0
        piece = self._pieces[-1]
        sighting = _host(last.host.frame, last.host.rays, last.host.prior, 0)
        self._add_target(sighting, 1, ends, frame)
        flow = np.median(np.linalg.norm(ends - last.corners, axis=1)[tracked])
        if flow < _KEYFRAME_FLOW and tracked.mean() > 0.5:
            piece.others.append((number, sighting, given_pose))
            return
        pose, log_scale = self._place(piece, sighting, given_pose)
        if given_pose is not None:
            # Given poses have a unit of their own, which the depths do not have yet.
            log_scale = piece.log_scales[-1]
        warp = fit_homography(last.corners[tracked], ends[tracked])
        self._add_keyframe(frame, pose, log_scale, warp)

    def finish(self) -> list[Piece]:
        """Refine the keyframes, place the other frames, and return the pieces of several frames."""
        finished = []
        for piece in self._pieces:
            if len(piece.numbers) + len(piece.others) < 2:
                continue
            self._refine(piece)
            rows = list(zip(piece.numbers, piece.poses, piece.log_scales, strict=True))
            for number, sighting, given_pose in piece.others:
                rows.append((number, *self._place(piece, sighting, given_pose)))
            rows.sort(key=lambda row: row[0])
            numbers, poses, log_scales = zip(*rows, strict=True)
            keyframes = set(piece.numbers)
            finished.append(Piece(list(numbers), np.array(poses), np.array(log_scales), keyframes))
        return finished

    def _handle_failure(self, frame: _Input, given_pose: Pose | None) -> None:
        """Skip a frame in which the corners are lost, or go on from it without a link."""
        self._failures += 1
        if not self._has_poses:
            piece = self._pieces[-1]
            is_worth_waiting = len(piece.numbers) + len(piece.others) > 1
            if is_worth_waiting and self._failures <= _MAX_FAILURES:
                return
            self._pieces.append(_GrowingPiece())
        self._start_again(frame, given_pose)

    def _start_again(self, frame: _Input, given_pose: Pose | None) -> None:
        """Add a keyframe that shares no corners with the earlier ones."""
        self._recent.clear()
        self._failures = 0
        log_scales = self._pieces[-1].log_scales
        pose = np.eye(4) if given_pose is None else given_pose
        self._add_keyframe(frame, pose, log_scales[-1] if log_scales else 0, np.eye(3))

    def _add_keyframe(
        self, frame: _Input, pose: Pose, log_scale: float, warp_from_previous: Homography
    ) -> None:
        piece = self._pieces[-1]
        corners = find_corners(frame.view, self._mask)
        corners = corners[is_tracked(corners)]
        rays = apply_homography(self._to_rays, corners)
        host = _host(len(piece.numbers), rays, _prediction_at(frame, corners), log_scale)
        keyframe = _RecentKeyframe(frame, corners, host, warp_from_previous)

        warp = warp_from_previous
        for distance, earlier in enumerate(reversed(self._recent), 1):
            if distance in _LINKS:
                self._link(earlier, keyframe, warp)
                self._link(keyframe, earlier, np.linalg.inv(warp))
            warp = warp @ earlier.warp_from_previous
        self._recent.append(keyframe)
        piece.numbers.append(frame.number)
        piece.poses.append(pose)
        piece.log_scales.append(log_scale)
        piece.hosts.append(host)

    def _link(self, source: _RecentKeyframe, target: _RecentKeyframe, warp: Homography) -> None:
        """Follow one keyframe's corners into another, and note them if there are enough."""
        ends = follow(source.frame.view, target.frame.view, source.corners, warp)
        if is_tracked(ends).sum() >= _MIN_TRACKED:
            self._add_target(source.host, target.host.frame, ends, target.frame)

    def _add_target(self, host: bundle.Host, index: int, ends: Points, frame: _Input) -> None:
        """Note where a frame sees a host's corners."""
        assert host.target_priors is not None
        rays = apply_homography(self._to_rays, ends)
        host.targets = np.append(host.targets, index)
        host.target_rays = np.concatenate([host.target_rays, rays[None]])
        host.target_priors = np.vstack([host.target_priors, _prediction_at(frame, ends)])

    def _place(
        self, piece: _GrowingPiece, sighting: bundle.Host, given_pose: Pose | None
    ) -> tuple[Pose, float]:
        """Return a frame's pose and log scale, from a keyframe's corners at their present depth."""
        keyframe_pose = piece.poses[sighting.frame]
        log_inverse_depth = piece.hosts[sighting.frame].log_inverse_depth
        pose = given_pose
        if pose is None:
            frames = bundle.Frames.starting_at(np.stack([keyframe_pose, keyframe_pose]))
            host = bundle.Host(
                frame=0,
                rays=sighting.rays,
                prior=log_inverse_depth,
                log_inverse_depth=log_inverse_depth,
                targets=np.array([1]),
                target_rays=sighting.target_rays,
            )
            sigmas = self._ray_sigma * np.geomspace(100, 2, 7)
            bundle.adjust(frames, [host], sigmas, prior_sigma=0.01)
            pose = frames.camera_from_world[1]

        z_row = (pose @ np.linalg.inv(keyframe_pose))[2]
        depth_ratio = sighting.rays @ z_row[:2] + z_row[2] + np.exp(log_inverse_depth) * z_row[3]
        in_this_frame = log_inverse_depth - np.log(np.maximum(depth_ratio, 0.05))
        assert sighting.target_priors is not None
        return pose, float(np.nanmedian(sighting.target_priors[0] - in_this_frame))

    def _refine(self, piece: _GrowingPiece) -> None:
        """Adjust all keyframes of a piece together."""
        hosts = [host for host in piece.hosts if len(host.targets)]
        if not hosts:
            return
        frames = bundle.Frames.starting_at(np.array(piece.poses))
        frames.log_scale = np.array(piece.log_scales, float)
        if self._has_poses:
            frames.stiffness[:, bundle.POSE] = bundle.FIXED
            frames.stiffness[:, bundle.SCALE] = 0
            _scale_to_poses(frames, hosts)
        elif self._metric:
            frames.stiffness[:, bundle.SCALE] = _METRIC_SIGMA**-2
        sigmas = self._ray_sigma * np.array([16, 8, 4, 2, 2, 1, 1, 1, 1, 1, 1, 1])
        bundle.adjust(frames, hosts, sigmas, _DEPTH_SIGMA)
        piece.poses = list(frames.camera_from_world)
        piece.log_scales = list(frames.log_scale)


def _host(
    index: int, rays: Points, prior: Float[np.ndarray, " n"], log_scale: float
) -> bundle.Host:
    """Return a host that no other frame has seen yet."""
    return bundle.Host(
        frame=index,
        rays=rays,
        prior=prior,
        log_inverse_depth=prior - log_scale,
        targets=np.zeros(0, int),
        target_rays=np.zeros((0, len(rays), 2)),
        target_priors=np.zeros((0, len(rays))),
    )


def _scale_to_poses(frames: bundle.Frames, hosts: list[bundle.Host]) -> None:
    """Search for the one factor on all predicted depth that best fits the poses, and apply it."""
    sample = hosts[:: len(hosts) // 50 + 1]

    def error(log_scale: float) -> float:
        total = 0.0
        for host in sample:
            scaled = dataclasses.replace(host, log_inverse_depth=host.prior - log_scale)
            total += np.nanmedian(bundle.reprojection_errors(frames, scaled))
        return total

    best = min(np.arange(-10, 10, 0.25), key=error)
    frames.log_scale[:] = best
    for host in hosts:
        host.log_inverse_depth = host.prior - best


def _prediction_at(frame: _Input, points: Points) -> Float[np.ndarray, " n"]:
    """Return the predicted log inverse depth at points of the view, with NaN for lost points."""
    values = frame.log_inverse_depth
    positions = (np.nan_to_num(points) + 0.5) * np.divide(values.shape, frame.view.size)[::-1]
    columns, rows = np.clip(positions.astype(int), 0, np.subtract(values.shape[::-1], 1)).T
    return np.where(is_tracked(points), values[rows, columns], np.nan)
