"""Rough models of how a whole image moved between two frames: a shift, or a homography.

OpenCV's `findHomography` and `phaseCorrelate` do these jobs with slightly different results, which
are enough to change the keyframes of a clip. A stored run resumes only on the same keyframes.
"""

import numpy as np
from jaxtyping import Float, UInt8
from scipy import ndimage

from jaxdepth.runtime.opencv import opencv

Points = Float[np.ndarray, "n 2"]  # column and row; NaN for a point that is lost
Homography = Float[np.ndarray, "3 3"]

_TYPICAL_SPREAD = 300  # pixels; dividing by it keeps the fit's equations well conditioned
_REWEIGHTINGS = 6


def apply_homography(warp: Homography, points: Points) -> Points:
    """Return where a homography takes each point. A lost point stays NaN."""
    moved = points @ warp[:, :2].T + warp[:, 2]
    return moved[:, :2] / moved[:, 2:]


def fit_homography(start: Points, end: Points) -> Homography:
    """Return the homography that takes most of the points from `start` to `end`.

    It reweights a least-squares fit, so that outliers lose their say. It solves for the change
    from the identity, with a little damping, so it gives an answer for any set of points.
    """
    to_pixels = np.diag([_TYPICAL_SPREAD, _TYPICAL_SPREAD, 1.0])
    to_pixels[:2, 2] = start[:, 0].mean(), start[:, 1].mean()
    from_pixels = np.linalg.inv(to_pixels)
    source = apply_homography(from_pixels, start)
    target = apply_homography(from_pixels, end)

    homogeneous = np.column_stack([source, np.ones(len(source))])
    zeros = np.zeros_like(homogeneous)
    for_columns = np.hstack([homogeneous, zeros, -target[:, :1] * source])
    for_rows = np.hstack([zeros, homogeneous, -target[:, 1:] * source])
    equations = np.stack([for_columns, for_rows])

    flow = target - source
    errors = (flow - np.median(flow, axis=0)).T
    for _ in range(_REWEIGHTINGS):
        distance = np.hypot(*errors)
        weighted = equations / (1 + (distance / (np.median(distance) + 1e-3)) ** 2)[:, None]
        normal_matrix = np.einsum("kni,knj->ij", weighted, equations) + 1e-4 * np.eye(8)
        change = np.linalg.solve(normal_matrix, np.einsum("kni,kn->i", weighted, flow.T))
        errors = flow.T - equations @ change
    return to_pixels @ (np.eye(3) + np.append(change, 0).reshape(3, 3)) @ from_pixels


def undo_warp(grey: UInt8[np.ndarray, "h w"], warp: Homography) -> UInt8[np.ndarray, "h w"]:
    """Return an image in which each pixel comes from the place that `warp` takes it to."""
    cv2 = opencv()
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpPerspective(
        grey, warp, grey.shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE
    )


def overall_shift(first: Float[np.ndarray, "h w"], second: Float[np.ndarray, "h w"]) -> np.ndarray:
    """Return by how many whole columns and rows an image slid, by phase correlation."""
    window = np.outer(*(np.hanning(side) ** 0.5 for side in first.shape))
    first_spectrum = np.fft.rfft2((first - first.mean()) * window)
    second_spectrum = np.fft.rfft2((second - second.mean()) * window)
    cross_power = second_spectrum * first_spectrum.conj()
    correlation = np.fft.irfft2(cross_power / (np.abs(cross_power) ** 0.8 + 1e-6), first.shape)
    smoothed = ndimage.gaussian_filter(correlation, 1, mode="wrap")
    peak = np.unravel_index(smoothed.argmax(), first.shape)
    half = np.floor_divide(first.shape, 2)  # a peak past the middle is a negative shift
    return ((peak + half) % first.shape - half)[::-1]
