"""Two passes over a clip: one finds the poses and the scales, and one writes depth and fuses it."""

import collections
import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy.spatial.transform import Rotation

from jaxdepth.data.sources.video.recording import Recording
from jaxdepth.formats.clips import CutOff, Frame, shrunk
from jaxdepth.formats.images import resize_image, resize_map
from jaxdepth.formats.labels import resize_nearest
from jaxdepth.formats.marked import MARK, save_npy, save_png
from jaxdepth.inference.model import Model
from jaxdepth.inference.point_cloud import reliable
from jaxdepth.inference.reconstruction.fusion import Cloud, Mesh, Shot
from jaxdepth.inference.reconstruction.top_view import top_view
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.writing import whole_file
from jaxdepth.sfm.odometry import Odometry, Piece
from jaxdepth.sfm.opencv_tracking import View
from jaxdepth.storage.formats import FORMAT_VERSION
from jaxdepth.storage.scenes import PICTURE

HEADER = f"# {MARK}: time x y z qx qy qz qw"
_READ, _FUSED = 640, 240  # pixels along the longer side: of frames as they are read, and as fused
Track = Callable[[Iterable[Any], int | None], Iterable[Any]]


def reconstruct(
    model: Model,
    recording: Recording,
    out: Path,
    *,
    mesh: bool = False,
    voxel: float | None = None,
    every: int = 1,
    track: Track = lambda items, total: items,
) -> dict[str, Any]:
    """Writes all but the summary, which it returns. The longest piece has the plain names."""
    total, posed = len(recording.times) - recording.first, recording.poses is not None

    def frames() -> Iterable[Frame]:
        return track(_frames(recording, max(_READ, *model.size)), total)

    with tempfile.TemporaryFile() as spool:
        pieces, medians = _solve(model, recording, frames(), spool)
        if not pieces:
            raise InputError(f"No two frames of {recording.clip.path} could be followed.")
        unit = _unit(model, recording, pieces)
        pieces.sort(key=lambda piece: -len(piece.numbers))
        places = {
            n: (p, at) for p, piece in enumerate(pieces) for at, n in enumerate(piece.numbers)
        }
        typical = [
            np.median([medians[n] for n in p.numbers] * np.exp(p.log_scales)) for p in pieces
        ]
        clouds = [(Mesh if mesh else Cloud)(voxel or each / 100) for each in typical]
        spool.seek(0)
        for frame in frames():
            if frame.number not in medians:
                continue
            inverse_depth, confidence = np.load(spool)
            if frame.number not in places:
                continue
            piece, at = places[frame.number]
            inverse_depth = inverse_depth * np.float32(np.exp(-pieces[piece].log_scales[at]))
            if every and frame.number % every == 0:
                depth, lens = model.depth_at(inverse_depth, recording.size), recording.clip.lens
                save_npy(
                    out / f"depth/{frame.number:06d}.npy", lens.distort(depth) if lens else depth
                )
            if frame.number in pieces[piece].keyframes:
                pose = np.linalg.inv(pieces[piece].camera_from_world[at])
                maps = (inverse_depth, confidence, 10 * typical[piece])
                clouds[piece].add(_shot(frame, *maps, recording, pose))
    found = [
        _write(n, *each, recording, out) for n, each in enumerate(zip(pieces, clouds, strict=True))
    ]
    return {
        "format_version": FORMAT_VERSION,
        "frames": total,
        "poses": "given" if posed else "solved",
        "unit": unit,
        "camera": recording.camera.to_json(),
        "pieces": found,
    }


def _frames(recording: Recording, longest: int) -> Iterator[Frame]:
    with contextlib.closing(recording.clip.frames(longest)) as frames, contextlib.suppress(CutOff):
        yield from itertools.islice(frames, recording.first, len(recording.times))


def _solve(
    model: Model, recording: Recording, frames: Iterable[Frame], spool: IO[bytes]
) -> tuple[list[Piece], dict[int, float]]:
    """Also returns each frame's median depth. The network's outputs go to `spool`."""
    poses, camera = recording.poses, recording.pinhole.at(recording.footage.size)
    odometry = Odometry(camera, recording.mask, model.metric, poses is not None)
    waiting, medians = collections.deque[tuple[int, View]](), {}

    def images() -> Iterator[np.ndarray]:
        for frame in frames:
            if poses is None or np.isfinite(poses[frame.number]).all():
                waiting.append((frame.number, View(image := frame.image())))
                yield model.resized(image)

    for inverse_depth, _, confidence in model.outputs(images(), sure=True):
        number, view = waiting.popleft()
        odometry.add(number, view, inverse_depth, None if poses is None else poses[number])
        np.save(spool, np.array([inverse_depth, confidence]))
        medians[number] = 1 / float(np.median(inverse_depth))
    return odometry.finish(), medians


def _unit(model: Model, recording: Recording, pieces: list[Piece]) -> str:
    """Solved pieces are brought to the distances that the user gave, if any."""
    travel = recording.travel
    if recording.poses is not None:
        return "metres" if travel else "that of the poses"
    if travel is None:
        return "metres, as true as the model's" if model.metric else "relative"
    for piece in pieces:
        known = [n for n, number in enumerate(piece.numbers) if not travel.unknown[number]]
        solved = np.linalg.inv(piece.camera_from_world)[known, :3, 3]
        lengths = [_length(x) for x in (travel.positions[np.array(piece.numbers)[known]], solved)]
        if not min(lengths) > 0:
            return "relative"
        for pose in piece.camera_from_world:
            pose[:3, 3] *= lengths[0] / lengths[1]
        piece.log_scales = [each + np.log(lengths[0] / lengths[1]) for each in piece.log_scales]
    return "metres"


def _length(positions: np.ndarray) -> float:
    return float(np.linalg.norm(np.diff(positions, axis=0), axis=1).sum())


def _shot(
    frame: Frame,
    inverse_depth: np.ndarray,
    confidence: np.ndarray,
    farthest: float,
    recording: Recording,
    pose: np.ndarray,
) -> Shot:
    size = shrunk(recording.size, _FUSED)
    depth, camera = 1 / resize_map(inverse_depth, size), recording.pinhole.at(size)
    usable = reliable(depth, resize_map(confidence, size), camera) & (depth < farthest)
    if recording.mask is not None:
        usable &= resize_nearest(recording.mask, size)
    return Shot(resize_image(frame.image(), size), depth * usable, camera, pose)


def _write(
    place: int, piece: Piece, cloud: Cloud, recording: Recording, out: Path
) -> dict[str, Any]:
    suffix, poses = f"-{place + 1}" if place else "", np.linalg.inv(piece.camera_from_world)
    stamps, numbers = recording.clip.stamps(), np.array(piece.numbers)
    times = stamps[numbers] if len(stamps) else recording.times[numbers]
    turns = Rotation.from_matrix(poses[:, :3, :3]).as_quat()
    rows = np.column_stack([np.where(np.isnan(times), numbers, times), poses[:, :3, 3], turns])
    with whole_file(out / f"trajectory{suffix}.txt") as draft:
        np.savetxt(draft, rows, "%.6f", header=HEADER, comments="")
    cloud.write(out / f"scene{suffix}.ply")
    points, colours = cloud.points()
    found = {
        "trajectory": f"trajectory{suffix}.txt",
        "scene": f"scene{suffix}.ply",
        "first_frame": piece.numbers[0],
        "last_frame": piece.numbers[-1],
        "frames": len(numbers),
        "path_length": _length(poses[:, :3, 3]),
        "points": len(points),
    }
    if not place:
        picture, found["top_view_width"] = top_view(points, colours, poses, cloud.voxel)
        save_png(out / PICTURE, picture)
    return found
