"""A keyframe's flow label, made when training first draws it, and kept beside its frame."""

import contextlib
import hashlib

import numpy as np
import safetensors.numpy
from jaxtyping import Bool, Float

from jaxdepth.formats.poses import Poses
from jaxdepth.runtime.writing import whole_file
from jaxdepth.sfm.flow_labels import OFFSETS, FlowLabel, flow_label
from jaxdepth.sfm.opencv_tracking import View
from jaxdepth.sfm.stretch import Stretch
from jaxdepth.sfm.tracking import Homography, exists, fit_homography

_VERSION = 1


def cached_flow_label(
    stretch: Stretch,
    place: int,
    camera: Float[np.ndarray, "3 3"],
    allowed: Bool[np.ndarray, "h w"] | None,
    poses: Poses | None,
) -> tuple[FlowLabel, bool]:
    """Also whether it is in the unit of `poses`, which it is not beside a lost frame."""
    near = [place + n for n in OFFSETS if 0 <= place + n < len(stretch.numbers)]
    numbers, given = np.array(stretch.numbers), None
    if poses is not None and np.isfinite(poses[numbers[place - 1 : place + 2]]).all():
        near = [n for n in near if np.isfinite(poses[numbers[n]]).all()]
        given = np.linalg.inv(poses[numbers[near]]) @ poses[numbers[place]]
    inputs = [each.round(5).tolist() for each in (camera, given) if each is not None]
    digest = hashlib.sha256(repr((_VERSION, inputs)).encode()).hexdigest()[:16]
    file = stretch.folder / f"{numbers[place]}-{digest}.safetensors"
    with contextlib.suppress(FileNotFoundError, safetensors.SafetensorError):
        return FlowLabel(**safetensors.numpy.load_file(file)), given is not None
    guesses = _homographies(stretch, place, -1) | _homographies(stretch, place, 1)
    linked = [k for k, n in enumerate(near) if n in guesses]
    view, *others = (View(stretch.image(numbers[n])) for n in (place, *(near[k] for k in linked)))
    warps, given = [guesses[near[k]] for k in linked], None if given is None else given[linked]
    label = flow_label(view, others, warps, camera.astype(float), allowed, given)
    with whole_file(file) as draft:
        draft.write_bytes(safetensors.numpy.save(label._asdict()))
    return label, given is not None


def _homographies(stretch: Stretch, place: int, way: int) -> dict[int, Homography]:
    """To the keyframes on one side, as far as the shot goes."""
    found, warp = {}, np.eye(3)
    for at in range(place, place + way * max(OFFSETS), way):
        points, ends = stretch.tracks([at])[0, [1, 1 + way]]
        if exists(ends).sum() < 8:
            break
        found[at + way] = warp = fit_homography(points[exists(ends)], ends[exists(ends)]) @ warp
    return found
