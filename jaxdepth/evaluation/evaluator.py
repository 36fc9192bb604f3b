"""The one evaluator: inverse depth and labels in, the mean of each image's scores out."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from jaxdepth import metrics
from jaxdepth.data.samples import Labelled, Samples, Scoring
from jaxdepth.formats.images import resize_map
from jaxdepth.formats.labels import DENSE
from jaxdepth.runtime import cluster
from jaxdepth.runtime.errors import InputError

Scores = dict[str, float]
# From images to their inverse depths, in order.
Predict = Callable[[Iterable[UInt8[np.ndarray, "_ _ 3"]]], Iterable[Float[np.ndarray, "h w"]]]
# The same, for the frames at these places in the split, with several maps in a row for each.
PredictVersions = Callable[
    [Sequence[int], Iterable[UInt8[np.ndarray, "_ _ 3"]]], Iterable[Float[np.ndarray, "h w"]]
]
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
    """Scores every frame once, each process its share. Only a few are in memory at a time."""
    return evaluate_versions(lambda _, images: predict(images), frames, scoring, 1, track)[0]


def evaluate_versions(
    predict: PredictVersions,
    frames: Samples[Labelled],
    scoring: Scoring,
    count: int,
    track: Track = iter,
) -> list[Evaluation]:
    """`evaluate`, for `count` versions of each image, such as its corruptions."""
    part, parts = cluster.share()
    places = range(part, len(frames), parts)
    totals = [np.zeros(())] * count

    def score_share() -> list[list[Scores | None]]:
        for_model, for_labels = itertools.tee(track(frames.take(places)))
        predictions, rows = iter(predict(places, (frame.image for frame in for_model))), []
        for place, frame in zip(places, for_labels, strict=True):
            maps = [_checked(next(predictions), frames.names[place]) for _ in range(count)]
            totals[:] = [
                _added(t, _interpolated(x, scoring)) for t, x in zip(totals, maps, strict=True)
            ]
            rows.append([score_frame(x, frame.depth, scoring.of(frame)) for x in maps])
        return rows

    rows = _scored(score_share)
    if not rows:
        raise InputError(
            f"No frame has a label between {scoring.min_depth} and {scoring.max_depth} m: there is "
            f"no valid pixel to score in {frames.names[0]}, or in any other."
        )
    shapes = cluster.gather([total.shape for total in totals])[0]  # a process may have no frame
    sums = [cluster.total(_added(np.zeros(s), t)) for t, s in zip(totals, shapes, strict=True)]
    means = [_interpolated(np.asarray(total) / len(frames), scoring) for total in sums]
    skipped = [name for place, name in enumerate(frames.names) if place not in rows]
    versions = ({place: row[version] for place, row in rows.items()} for version in range(count))
    return [
        Evaluation(mean_scores(list(each.values())), blind, len(each), skipped, each)
        for each, blind in zip(versions, score_fixed(means, frames, scoring), strict=True)
    ]


def _added(
    total: Float[np.ndarray, "..."], more: Float[np.ndarray, "..."]
) -> Float[np.ndarray, "..."]:
    """At the size of the first. Either may be a plain 0."""
    if total.ndim and more.ndim and total.shape != more.shape:
        more = resize_map(more, (total.shape[0], total.shape[1]))
    return total + more


def _checked(prediction: Float[np.ndarray, "h w"], name: str) -> Float[np.ndarray, "h w"]:
    if not np.isfinite(prediction).all() or prediction.min() < 0 or prediction.max() == 0:
        raise InputError(
            f"The prediction for {name} is not inverse depth: it must be finite, not negative, "
            "and not zero everywhere."
        )
    return prediction


def _scored(score_share: Callable[[], list[list[Scores | None]]]) -> dict[int, list[Scores]]:
    """Every process's rows by their place in the split, less those of frames with no label."""
    shares = cluster.gather(cluster.together(score_share))
    rows = itertools.chain.from_iterable(itertools.zip_longest(*shares))
    return {place: row for place, row in enumerate(rows) if row and row[0]}


def _interpolated(values: Float[np.ndarray, "h w"], scoring: Scoring) -> Float[np.ndarray, "h w"]:
    """Between inverse depth and what the protocol resizes, in either direction."""
    return 1 / np.maximum(values, 1e-20) if scoring.interpolate == "depth" else values


def score_fixed(
    inverse_depths: list[Float[np.ndarray, "_ _"]], frames: Samples[Labelled], scoring: Scoring
) -> list[Scores]:
    """For each map, the scores of giving it as the answer for every frame."""
    part, parts = cluster.share()
    share = frames.take(range(part, len(frames), parts))
    rows = _scored(
        lambda: [[score_frame(x, f.depth, scoring.of(f)) for x in inverse_depths] for f in share]
    )
    return [mean_scores(list(column)) for column in zip(*rows.values(), strict=True)]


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
    pixels[0] = 1
    pixels[:, 0, :count] = 1 / np.maximum(resized[valid], 1e-20), label[valid]
    scores, aligned = jax.device_get(_score_pixels(*pixels, scoring))
    if np.count_nonzero(label) >= DENSE * label.size:
        depth = np.ones(label.shape, np.float32)
        depth[valid] = aligned[0, :count]
        scores["boundary_f1"] = _boundary_f1(depth, label, valid)
    return {name: float(value) for name, value in scores.items()}


_boundary_f1 = jax.jit(metrics.boundary_f1)


@functools.partial(jax.jit, static_argnums=2)
def _score_pixels(
    depth: Float[Array, "1 n"], label: Float[Array, "1 n"], scoring: Scoring
) -> tuple[dict[str, Float[Array, ""]], Float[Array, "1 n"]]:
    mask = label > 0
    if scoring.align == "median":
        depth = depth * metrics.median_scale(depth, label, mask)
    if scoring.align == "affine":
        depth = 1 / jnp.maximum(metrics.align_affine(1 / depth, label, mask), 1 / scoring.max_depth)
    depth = jnp.clip(depth, scoring.min_depth, scoring.max_depth)
    return metrics.depth_metrics(depth, label, mask), depth


def mean_scores(rows: list[Scores]) -> Scores:
    """Each score over the rows that have it: a sparse label has no edges to score."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: float(np.mean([row[name] for row in rows if name in row])) for name in names}
