"""The one evaluator: inverse depth and labels in, the mean of each image's scores out."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from jaxdepth import metrics
from jaxdepth.data.images import resize_map
from jaxdepth.data.samples import Labelled, Samples, Scoring
from jaxdepth.errors import InputError

Scores = dict[str, float]
# From images to their inverse depths, in order and all of one size.
Predict = Callable[[Iterable[UInt8[np.ndarray, "_ _ 3"]]], Iterable[Float[np.ndarray, "h w"]]]
# Goes through the frames, and may show progress.
Track = Callable[[Samples[Labelled]], Iterable[Labelled]]


@dataclasses.dataclass(frozen=True)
class Evaluation:
    scores: Scores
    blind: Scores  # of the mean prediction, used for every frame: what is left without the image
    count: int
    skipped: list[str]  # frames with no label inside the crop and the depth range
    frames: dict[int, Scores]  # of each of the others, by its place in the split


def evaluate(
    predict: Predict, frames: Samples[Labelled], scoring: Scoring, track: Track = iter
) -> Evaluation:
    """Scores every frame once. Only a few are in memory at a time."""
    return evaluate_versions(predict, frames, scoring, 1, track)[0]


def evaluate_versions(
    predict: Predict, frames: Samples[Labelled], scoring: Scoring, count: int, track: Track = iter
) -> list[Evaluation]:
    """`evaluate`, where `predict` gives `count` maps in a row for each image: its versions."""
    for_model, for_labels = itertools.tee(track(frames))
    predictions = iter(predict(frame.image for frame in for_model))
    totals, skipped = [np.zeros(())] * count, []
    rows: list[dict[int, Scores]] = [{} for _ in range(count)]
    for index, (name, frame) in enumerate(zip(frames.names, for_labels, strict=True)):
        for version in range(count):
            prediction = next(predictions)
            if not np.isfinite(prediction).all() or prediction.min() < 0 or prediction.max() == 0:
                raise InputError(
                    f"The prediction for {name} is not inverse depth: it must be finite, not "
                    "negative, and not zero everywhere."
                )
            totals[version] = totals[version] + _interpolated(prediction, scoring)
            if row := score_frame(prediction, frame.depth, scoring.of(frame)):
                rows[version][index] = row
        if index not in rows[0]:
            skipped.append(name)
    if not rows[0]:
        raise InputError(
            f"No frame has a label between {scoring.min_depth} and {scoring.max_depth} m: there is "
            f"no valid pixel to score in {frames.names[0]}, or in any other."
        )
    means = [_interpolated(total / len(frames), scoring).astype(np.float32) for total in totals]
    return [
        Evaluation(_mean(list(each.values())), blind, len(each), skipped, each)
        for each, blind in zip(rows, score_fixed(means, frames, scoring), strict=True)
    ]


def _interpolated(values: Float[np.ndarray, "h w"], scoring: Scoring) -> Float[np.ndarray, "h w"]:
    """Between inverse depth and what the protocol resizes, in either direction."""
    return 1 / np.maximum(values, 1e-20) if scoring.interpolate == "depth" else values


def score_fixed(
    inverse_depths: list[Float[np.ndarray, "_ _"]], frames: Samples[Labelled], scoring: Scoring
) -> list[Scores]:
    """For each map, the scores of giving it as the answer for every frame."""
    rows = [[score_frame(x, f.depth, scoring.of(f)) for x in inverse_depths] for f in frames]
    return [_mean([row for row in column if row]) for column in zip(*rows, strict=True)]


def score_frame(
    inverse_depth: Float[np.ndarray, "h w"], label: Float[np.ndarray, "H W"], scoring: Scoring
) -> Scores | None:
    """Resizes to the label, inverts, aligns, clips and scores. None if nothing is labelled."""
    height, width = label.shape
    valid = scoring.valid(label)
    if not (count := int(valid.sum())):
        return None
    resized = resize_map(_interpolated(inverse_depth.astype(np.float32), scoring), (height, width))
    resized = _interpolated(resized, scoring)
    # Only labelled pixels are scored, padded to a power of two so that few shapes compile.
    pixels = np.zeros((2, 1, 1 << (count - 1).bit_length()), np.float32)
    pixels[:, 0, :count] = 1 / np.maximum(resized[valid], 1e-20), label[valid]
    return {k: float(v) for k, v in jax.device_get(_score_pixels(*pixels, scoring)).items()}


@functools.partial(jax.jit, static_argnums=2)
def _score_pixels(
    depth: Float[Array, "1 n"], label: Float[Array, "1 n"], scoring: Scoring
) -> dict[str, Float[Array, ""]]:
    mask = label > 0
    if scoring.align == "median":
        depth = depth * metrics.median_scale(depth, label, mask)
    return metrics.depth_metrics(jnp.clip(depth, scoring.min_depth, scoring.max_depth), label, mask)


def _mean(rows: list[Scores]) -> Scores:
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
