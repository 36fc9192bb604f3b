"""A model's scores on a split, with pictures of some frames."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import matplotlib
import numpy as np
from jaxtyping import Bool, Float, UInt8
from scipy import ndimage

from jaxdepth import metrics
from jaxdepth.data.samples import Labelled, Samples, Scoring
from jaxdepth.evaluation.evaluator import Evaluation, Track, evaluate
from jaxdepth.formats.images import resize_image, resize_map
from jaxdepth.formats.labels import resize_nearest
from jaxdepth.inference.model import Model
from jaxdepth.inference.pictures import colour_inverse_depth

WORST_ERROR = 0.5  # the relative error at the end of the error maps' colours
ERROR_COLOURS = matplotlib.colormaps["YlOrRd"]
_WIDTH, _EXTREMES = 520, 3
Picture = UInt8[np.ndarray, "h w 3"]


class Shown(NamedTuple):
    name: str
    abs_rel: float
    image: Picture
    label: Picture
    depth: Picture  # in the label's colours
    error: Picture


class Gallery(NamedTuple):
    result: Evaluation
    common: list[Shown]  # evenly spaced, so the same for every model
    best: list[Shown]
    worst: list[Shown]


def gallery(
    model: Model, frames: Samples[Labelled], scoring: Scoring, track: Track = iter
) -> Gallery:
    result = evaluate(model.inverse_depths, frames, scoring, track)

    def show(chosen: Sequence[int]) -> list[Shown]:
        picked = [frames[index] for index in chosen]
        predictions = model.inverse_depths(frame.image for frame in picked)
        return [
            Shown(frames.names[i], result.frames[i]["abs_rel"], *_draw(frame, x, scoring.of(frame)))
            for i, frame, x in zip(chosen, picked, predictions, strict=True)
        ]

    scored = list(result.frames)
    spaced = np.linspace(0, len(scored) - 1, min(len(scored), 6)).round().astype(int)
    ranked = sorted(scored, key=lambda index: result.frames[index]["abs_rel"])
    count = min(_EXTREMES, (len(ranked) + 1) // 2)
    common = show([scored[index] for index in spaced])
    return Gallery(result, common, show(ranked[:count]), show(ranked[::-1][:count]))


def _draw(
    frame: Labelled, inverse_depth: Float[np.ndarray, "h w"], scoring: Scoring
) -> tuple[Picture, Picture, Picture, Picture]:
    valid, label = scoring.valid(frame.depth), np.maximum(frame.depth, scoring.min_depth)
    depth = 1 / np.maximum(resize_map(inverse_depth, label.shape), 1e-20)
    if scoring.align == "median":
        depth *= np.median(label[valid]) / np.median(depth[valid])
    if scoring.align == "affine":
        aligned = metrics.align_affine(*map(jnp.asarray, (1 / depth, label, valid)))
        depth = 1 / np.maximum(aligned, 1 / scoring.max_depth)
    error = np.abs(np.clip(depth, scoring.min_depth, scoring.max_depth) - label) / label

    size = (max(round(_WIDTH * label.shape[0] / label.shape[1]), 1), _WIDTH)
    image, nearest = resize_image(frame.image, size), float(np.percentile(1 / label[valid], 98))
    # Lidar points are too small to see, so each colours the pixels around it.
    away, (rows, columns) = ndimage.distance_transform_edt(~valid, return_indices=True)
    covered: Bool[np.ndarray, "h w"] = resize_nearest(away, size) <= 1.5 * label.shape[1] / _WIDTH
    backdrop = (image.mean(axis=-1, keepdims=True) / 3).astype(np.uint8)

    def spread(values: Float[np.ndarray, "H W"]) -> Float[np.ndarray, "h w"]:
        return resize_nearest(values[rows, columns], size)

    return (
        image,
        np.where(covered[..., None], colour_inverse_depth(spread(1 / label), nearest), backdrop),
        colour_inverse_depth(resize_map(1 / depth, size), nearest),
        np.where(
            covered[..., None],
            ERROR_COLOURS(spread(error) / WORST_ERROR, bytes=True)[..., :3],
            backdrop,
        ),
    )
