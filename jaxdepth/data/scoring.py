"""How predictions are compared with a data set's labels."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Float

Alignment = Literal["none", "median", "affine"]


@dataclasses.dataclass(frozen=True)
class Scoring:
    """The protocol by which a data set is scored. Training ignores labels outside its range too.

    Args:
        max_depth: labels from this depth up are ignored. In metres.
        align: how a prediction in metres is fitted to each label before it is scored.
        crop: the top, bottom, left and right edge of the scored area, as fractions of the label.
        min_depth: labels up to this depth are ignored. In metres.
        interpolate: which quantity is resized to the label's size.
        indoor_max_depth: replaces `max_depth` for an example whose field `indoors` is true.
        note: any choice that a reader of the score must know about.

    Example:
        >>> Scoring(max_depth=10.0, align="none", interpolate="depth")
    """

    max_depth: float
    align: Alignment
    crop: tuple[float, float, float, float] = (0, 1, 0, 1)
    min_depth: float = 1e-3
    interpolate: Literal["inverse_depth", "depth"] = "inverse_depth"
    indoor_max_depth: float | None = None
    note: str = ""

    def valid(self, label: Float[np.ndarray, "h w"]) -> Bool[np.ndarray, "h w"]:
        """Return the pixels to score: those inside the crop and the depth range."""
        top, bottom, left, right = (np.repeat(label.shape, 2) * self.crop + 1e-9).astype(int)
        window = np.s_[top:bottom, left:right]
        valid = np.zeros(label.shape, bool)
        valid[window] = (label[window] > self.min_depth) & (label[window] < self.max_depth)
        return valid

    def for_kind(self, kind: str) -> "Scoring":
        """Return the protocol with the alignment that a model of this kind of depth needs."""
        needed: dict[str, Alignment] = {"metric": self.align, "scale": "median", "affine": "affine"}
        return dataclasses.replace(self, align=needed[kind])

    def of(self, example: Mapping[str, Any]) -> "Scoring":
        """Return the protocol with the depth cap that applies to this example."""
        if self.indoor_max_depth and example.get("indoors", False):
            return dataclasses.replace(self, max_depth=self.indoor_max_depth)
        return self


# For data that has no protocol of its own.
DEFAULT_SCORING = Scoring(max_depth=80.0, align="none")
