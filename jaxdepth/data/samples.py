"""What every reader provides."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, Literal, NamedTuple, NotRequired, Protocol, TypedDict, TypeVar

import numpy as np
from jaxtyping import Bool, Float, UInt8

from jaxdepth.formats.sizes import Size
from jaxdepth.runtime.errors import InputError

T = TypeVar("T")
Alignment = Literal["none", "median", "affine"]


class Triplet(TypedDict):
    """A training example: the previous, the target and the next frame, and their camera."""

    frames: UInt8[np.ndarray, "3 h w 3"]
    camera: Float[np.ndarray, "3 3"]
    tracks: NotRequired[Float[np.ndarray, "3 n 2"]]  # corners in each frame; NaN where lost
    mask: NotRequired[Bool[np.ndarray, "h w"]]  # false where the losses must not look
    flow_depth: NotRequired[Float[np.ndarray, "h//2 w//2"]]  # triangulated; 0 where unknown
    flow_error: NotRequired[Float[np.ndarray, "h//2 w//2"]]  # of its logarithm
    flow_in_metres: NotRequired[np.bool_]  # otherwise each label has a scale of its own
    # What tells the scale, all in metres:
    camera_height: NotRequired[np.float32]
    travel: NotRequired[Float[np.ndarray, "2"]]  # to the previous and to the next frame
    stereo_depth: NotRequired[Float[np.ndarray, " n"]]  # of each track; 0 where unknown
    known: NotRequired[Float[np.ndarray, "m 3"]]  # column, row and depth, in `known_image`
    known_image: NotRequired[UInt8[np.ndarray, "h w 3"]]


class NoVideo(InputError):
    """From `triplets`, of data that holds single images."""


class Pair(TypedDict):
    """A supervised training example. The depth is in metres, and 0 where unknown."""

    image: UInt8[np.ndarray, "h w 3"]
    depth: Float[np.ndarray, "h w"]


class Labelled(NamedTuple):
    """A frame to score. The depth is in metres, 0 where unknown, and may have another size."""

    image: UInt8[np.ndarray, "H W 3"]
    depth: Float[np.ndarray, "h w"]
    indoors: bool = False  # matters where a data set has a depth cap for each setting


@dataclasses.dataclass(frozen=True)
class Samples(Generic[T]):
    """Named samples, read on demand."""

    names: Sequence[str]
    read: Callable[[int], T]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> T:
        return self.read(range(len(self))[index])

    def __iter__(self) -> Iterator[T]:
        return map(self.read, range(len(self)))

    def take(self, chosen: Sequence[int]) -> "Samples[T]":
        return Samples([self.names[i] for i in chosen], lambda i: self[int(chosen[i])])

    def at_most(self, count: int) -> "Samples[T]":
        """An evenly spaced subset."""
        chosen = np.linspace(0, len(self) - 1, min(count, len(self))).round().astype(int)
        return self.take(chosen.tolist())


@dataclasses.dataclass(frozen=True)
class Scoring:
    """A data set's scoring protocol."""

    max_depth: float
    align: Alignment
    crop: tuple[float, float, float, float] = (0, 1, 0, 1)  # top, bottom, left, right, as shares
    min_depth: float = 1e-3
    interpolate: Literal["inverse_depth", "depth"] = "inverse_depth"  # what is resized to the label
    indoor_max_depth: float | None = None
    note: str = ""  # choices of ours that a reader of the score must know

    def valid(self, label: Float[np.ndarray, "h w"]) -> Bool[np.ndarray, "h w"]:
        """The pixels to score: inside the crop and the depth range."""
        top, bottom, left, right = (np.repeat(label.shape, 2) * self.crop + 1e-9).astype(int)
        crop, valid = np.s_[top:bottom, left:right], np.zeros(label.shape, bool)
        valid[crop] = (label[crop] > self.min_depth) & (label[crop] < self.max_depth)
        return valid

    def for_kind(self, kind: str) -> "Scoring":
        """The protocol, with the alignment that a model of this kind of depth needs."""
        needed: dict[str, Alignment] = {"metric": self.align, "scale": "median", "affine": "affine"}
        return dataclasses.replace(self, align=needed[kind])

    def of(self, frame: Labelled) -> "Scoring":
        """The protocol with this frame's own cap."""
        if frame.indoors and self.indoor_max_depth:
            return dataclasses.replace(self, max_depth=self.indoor_max_depth)
        return self


class Remarks(NamedTuple):
    """What a user should hear about their data. Neither kind stops a run."""

    problems: Sequence[str] = ()  # likely to be wrong; `inspect --strict` fails on them
    notes: Sequence[str] = ()  # what was left out, and why

    def joined(self, other: "Remarks") -> "Remarks":
        return Remarks([*self.problems, *other.problems], [*self.notes, *other.notes])

    def lines(self) -> list[str]:
        return [*(f"Warning: {each}" for each in dict.fromkeys(self.problems)), *self.notes]


class Dataset(Protocol):
    """A reader. Asking for a split checks its files, so that training fails before it compiles.

    One of single images may leave out `triplets`. One that has them may also have `frame_size()`,
    for a recipe whose size follows the data, and `capture(size)`, for the cameras that are saved
    with the model. Once a split has been asked for, the optional `remarks()` and `contents()` speak
    of that split.
    """

    scoring: Scoring

    def triplets(self, size: Size) -> Samples[Triplet]:
        """The training examples, resized."""

    def labelled(self, split: str) -> Samples[Labelled]:
        """The frames of a split, in order."""

    def has_labels(self, split: str) -> bool:
        """Whether the data has this split of its own, with labels."""

    def inspect(self) -> dict[str, Any]:
        """`frames`, `examples`, a list of `problems`, and whatever else describes the data."""


def remarks_of(dataset: Dataset) -> Remarks:
    return dataset.remarks() if hasattr(dataset, "remarks") else Remarks()
