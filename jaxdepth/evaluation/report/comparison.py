"""Predictions beside dense labels."""

import numpy as np
from PIL import Image

from jaxdepth.data.samples import Labelled, Samples
from jaxdepth.formats.images import resize_map
from jaxdepth.inference.model import Model
from jaxdepth.inference.pictures import colour_inverse_depth, contact_sheet


def compare_with_labels(model: Model, frames: Samples[Labelled]) -> Image.Image:
    """A row for each frame. Prediction and label share one colour scale, after median scaling."""
    shown, rows = [frames[index] for index in range(len(frames))], []
    predictions = model.inverse_depths(frame.image for frame in shown)
    for frame, prediction in zip(shown, predictions, strict=True):
        truth, guess = 1 / frame.depth, resize_map(prediction, frame.depth.shape)
        guess *= np.median(truth) / np.median(guess)
        rows.append([frame.image, *(colour_inverse_depth(x, truth.max()) for x in (guess, truth))])
    return contact_sheet(["Image", "Predicted depth", "True depth"], rows)
