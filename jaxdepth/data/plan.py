"""Which frames a run trains on, and which it validates on."""

import copy
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from jaxdepth.data.capture import Capture
from jaxdepth.data.contents import Contents
from jaxdepth.data.images import resize_image
from jaxdepth.data.labels import resize_label
from jaxdepth.data.samples import (
    Dataset,
    Labelled,
    Pair,
    Remarks,
    Samples,
    Scoring,
    Size,
    remarks_of,
)
from jaxdepth.data.sources import open_dataset
from jaxdepth.data.video.tracked import with_tracks
from jaxdepth.errors import InputError

_PIXELS = 192 * 288  # of an input whose size follows the data
_ON_THE_GROUND = {"camera_height", "speeds"}  # the cues of a camera that rides at one height


class Plan(NamedTuple):
    examples: Samples[Any]
    validation: tuple[Samples[Labelled], Scoring] | None
    size: Size
    capture: Capture
    remarks: Remarks
    contents: Contents | None  # None for a reader that does not name its files

    def sized(self, config: ConfigDict) -> ConfigDict:
        """A copy of the settings in which those that follow the data have become numbers."""
        config = copy.deepcopy(config)
        config.height, config.width = self.size
        if config.decoder.get("ground") == 0 and _ON_THE_GROUND & set(self.capture.metres):
            seen = self.examples[0].get("mask", np.ones(self.size, bool)).sum(axis=1)
            last = np.flatnonzero(2 * seen >= seen.max())[-1]  # the row above a bonnet
            config.decoder.ground = float(last + 1) / self.size[0]
        return config


def plan_data(config: ConfigDict, data: str, val_data: str | None) -> Plan:
    """Validation uses `val_data`, or else the held-out frames, or else the data's `val` split."""
    dataset, held_out, capture = open_dataset(data), None, Capture({})
    validator = open_dataset(val_data) if val_data else dataset
    size = _input_size(config, dataset)
    if config.objective == "regression":
        frames, count = dataset.labelled("train"), config.data.holdout
        if count >= len(frames):
            raise InputError(f"data.holdout is {count}, and {data} has {len(frames)} frames.")
        if count:
            order = range(len(frames))
            frames, held_out = frames.take(order[:-count]), frames.take(order[-count:])
        examples: Samples[Any] = _pairs(frames, size, dataset.scoring, data)
    else:
        examples = dataset.triplets(size)
        if config.pose.method == "tracks":
            examples = with_tracks(examples)
        capture = dataset.capture(size) if hasattr(dataset, "capture") else capture
        if capture.metres and not (config.loss.get("metres") and config.pose.method == "tracks"):
            raise InputError(
                f"These settings cannot learn metres from {capture.metres[0]}. Use the recipe "
                "`video`, with its pose.method and loss.metres, or leave that option out."
            )
    examples = draw_subset(examples, config.data.subset, config.seed)

    contents = dataset.contents() if hasattr(dataset, "contents") else None
    plan = Plan(examples, None, size, capture, remarks_of(dataset), contents)
    if not (config.eval_every and config.data.val_frames):
        return plan
    if val_data or (held_out is None and dataset.has_labels("val")):
        held_out = validator.labelled("val")
    if held_out is None:
        return plan
    if val_data:
        plan = plan._replace(remarks=plan.remarks.joined(remarks_of(validator)))
    return plan._replace(validation=(held_out.at_most(config.data.val_frames), validator.scoring))


def _input_size(config: ConfigDict, dataset: Dataset) -> Size:
    """A side of 0 follows the shape of the frames, to the nearest multiple of 32."""
    height, width = config.height, config.width
    if height and width:
        return height, width
    rows, columns = dataset.frame_size() if hasattr(dataset, "frame_size") else (2, 3)
    factor = height / rows or width / columns or (_PIXELS / (rows * columns)) ** 0.5
    return max(32 * round(rows * factor / 32), 64), max(32 * round(columns * factor / 32), 64)


def draw_subset(examples: Samples[Any], count: int, seed: int) -> Samples[Any]:
    """`count` examples, or all for 0. With one seed, a smaller subset lies inside a larger one."""
    if count > len(examples):
        raise InputError(f"data.subset is {count}, but there are only {len(examples)} examples.")
    if not count:
        return examples
    # RandomState's stream is frozen, so a run resumes on the same subset under any NumPy.
    return examples.take(sorted(np.random.RandomState(seed).permutation(len(examples))[:count]))


def _pairs(frames: Samples[Labelled], size: Size, scoring: Scoring, data: str) -> Samples[Pair]:
    """The frames at the network's size. A label outside the scored range becomes a hole."""

    def read(index: int) -> Pair:
        frame = frames[index]
        depth = resize_label(np.where(frame.depth > scoring.min_depth, frame.depth, 0), size)
        cap = scoring.of(frame).max_depth
        valid = (depth > scoring.min_depth) & (depth < cap)
        return {"image": resize_image(frame.image, size), "depth": (depth * valid).astype("f4")}

    if not any(read(index)["depth"].any() for index in range(len(frames))):
        raise InputError(
            f"{data} has no valid pixel in any of its {len(frames)} training labels, such as that "
            f"of {frames.names[0]}: none lies between {scoring.min_depth} and "
            f"{scoring.max_depth:g} m. Check the files and their unit with `jaxdepth inspect`."
        )
    return Samples(frames.names, read)
