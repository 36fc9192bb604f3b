"""One source of a run: its training examples, with the fields that the run's terms ask for."""

import contextlib
import dataclasses
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxdepth.data.contents import Contents
from jaxdepth.data.samples import Dataset, Labelled, NoVideo, Pair, Samples, Scoring
from jaxdepth.data.sources.kitti.reader import Kitti
from jaxdepth.data.sources.packed import Packed
from jaxdepth.data.sources.rgbd.sequence import RgbdSequence
from jaxdepth.data.sources.video.options import Preparation
from jaxdepth.data.sources.video.reader import Video
from jaxdepth.data.sources.video.tracked import with_tracks
from jaxdepth.data.specs import READERS, open_dataset
from jaxdepth.formats.cameras import Camera, Capture
from jaxdepth.formats.images import covering, resize_image
from jaxdepth.formats.labels import resize_label
from jaxdepth.formats.sizes import Size
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.settings import Count


@dataclasses.dataclass(frozen=True)
class DataSettings:
    threads: Count = 8
    workers: int = 0
    val_frames: int = 256
    subset: int = 0
    holdout: int = 0
    max_unreadable: int = 50
    timeout: float = 600.0
    may_change: bool = False
    tracker: Literal["opencv", "numpy"] = "opencv"
    video_examples: int = 0


class Request(NamedTuple):
    size: Size
    fields: frozenset[str]  # wanted by some term; "image" if one learns from images alone
    settings: DataSettings
    seed: int
    keep_shape: bool = False  # labelled images then cover `size`, and the stream crops them
    teacher_size: Size | None = None  # single images also come at this size, as `teacher_image`
    camera: Camera | None = None  # the teacher's, for video that is given none


class Source:
    """It pickles as its spec and its request, and opens again in the process that receives it.

    Attributes:
        fields: those that each example has.
        held_out: labelled frames that `data.holdout` keeps from training.
        contents: None for a reader that does not name its files.
        lacks: in words, why a wanted field is not there.
    """

    def __init__(self, spec: str, request: Request, dataset: Dataset | None = None) -> None:
        self.spec, self.request = spec, request
        self.dataset = open_dataset(spec) if dataset is None else dataset
        self.held_out: Samples[Labelled] | None = None
        self.contents: Contents | None = None
        self.capture, self.lacks = Capture({}), ""
        if isinstance(self.dataset, Video | RgbdSequence):
            fields, settings = request.fields, request.settings
            flow, metres = "flow_depth" in fields, "travel" in fields
            self.dataset.prepare(
                Preparation(settings.tracker, settings.video_examples, flow, metres, request.camera)
            )
        if isinstance(self.dataset, Kitti) and "oxts" in request.fields:
            self.dataset.oxts = True
        if isinstance(self.dataset, Packed):
            _check_packed(self.dataset, spec, request)
        examples, self.fields = self._open()
        self._samples = _subset(examples, request.settings.subset, request.seed)

    @property
    def examples(self) -> Samples[Any]:
        return _Examples(self)

    def __reduce__(self) -> tuple[Any, ...]:
        kind = self.spec.partition(":")[0]
        return _reopened, (
            self.spec,
            self.request,
            {kind: READERS[kind]} if kind in READERS else {},
        )

    def _open(self) -> tuple[Samples[Any], set[str]]:
        wanted = self.request.fields
        labelled = self.dataset.has_labels("train") or self.dataset.has_labels("all")
        if not labelled:
            self.lacks = f"{self.spec} has no depth labels to train on."
        if "frames" in wanted:
            try:
                triplets = self._triplets()
            except NoVideo as error:
                if wanted.isdisjoint({"depth", "image"}):
                    raise NoVideo(f"{error} Or add loss.labels=1, beside a video.") from None
                self.lacks = str(error)
            else:
                if labelled and "depth" in wanted:
                    return _joined(triplets, self._pairs(), self.held_out), _fields(triplets) | {
                        "depth"
                    }
                return triplets, _fields(triplets)
        if "image" in wanted and not labelled:
            video = getattr(self.dataset, "video", self.dataset)
            if isinstance(video, Video) and self.request.settings.tracker != "numpy":
                return self._stills(video), {"image"}
            triplets = self._triplets()
            return Samples(triplets.names, lambda n: {"image": triplets[n]["frames"][1]}), {"image"}
        if isinstance(self.dataset, RgbdSequence | Packed):  # whose labels may be undistorted
            self.capture = Capture(self.dataset.capture(self.request.size).cameras)
        return self._pairs(self.request.keep_shape), {"image", "depth"}

    def _triplets(self) -> Samples[Any]:
        if not hasattr(self.dataset, "triplets"):
            raise NoVideo(f"{self.spec} holds single images, and this recipe learns from video.")
        size, triplets = self.request.size, self.dataset.triplets(self.request.size)
        if hasattr(self.dataset, "capture") and "frames" in self.request.fields:
            self.capture = self.dataset.capture(size)
        self._note_contents()
        if "tracks" not in self.request.fields:
            return triplets
        return with_tracks(triplets, self.request.settings.tracker)

    def _stills(self, video: Video) -> Samples[Any]:
        size, other = self.request.size, self.request.teacher_size
        sizes = {"image": size} | ({"teacher_image": other} if other else {})
        images = video.stills(max(*size, *(other or ())))
        self.contents = video.contents()

        def read(index: int) -> dict[str, Any]:
            image = images[index]
            return {name: resize_image(image, each) for name, each in sizes.items()}

        return Samples(images.names, read)

    def _pairs(self, whole: bool = False) -> Samples[Pair]:
        frames, count = self.dataset.labelled("train"), self.request.settings.holdout
        self._note_contents()
        if count >= len(frames):
            raise InputError(f"data.holdout is {count}, and {self.spec} has {len(frames)} frames.")
        if count:
            order = range(len(frames))
            frames, self.held_out = frames.take(order[:-count]), frames.take(order[-count:])
        scoring, other = self.dataset.scoring, None if whole else self.request.teacher_size
        return resized_pairs(
            frames, self.request.size, whole, scoring, self.spec, teacher_size=other
        )

    def _note_contents(self) -> None:
        if hasattr(self.dataset, "contents"):
            self.contents = self.dataset.contents() | (self.contents or {})


class _Examples(Samples[Any]):
    """They pickle as their source does."""

    def __init__(self, source: Source) -> None:
        super().__init__(source._samples.names, source._samples.read)
        object.__setattr__(self, "_source", source)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Examples, (vars(self)["_source"],)


def _reopened(spec: str, request: Request, readers: dict[str, Any]) -> Source:
    """A reader of the user's travels along, since their recipe has not run in this process."""
    READERS.update(readers)
    return Source(spec, request)


def _check_packed(pack: Packed, spec: str, request: Request) -> None:
    if (pack.size, pack.keep_shape) != (request.size, request.keep_shape):
        wanted, held = (
            f"height={each.size[0]} width={each.size[1]} keep_shape={each.keep_shape}"
            for each in (request, pack)
        )
        raise InputError(
            f"{spec} was packed with {held}, and this run has {wanted}. Change either."
        )


def _fields(examples: Samples[Any]) -> set[str]:
    """Of the first example that can be read. Training skips and counts the others."""
    for index in range(len(examples) - 1):
        with contextlib.suppress(InputError, OSError):
            return set(examples[index])
    return set(examples[-1])


def _joined(
    triplets: Samples[Any], pairs: Samples[Pair], held_out: Samples[Labelled] | None
) -> Samples[Any]:
    """Each triplet with the label of the same name, or one that is all holes."""
    places = {name: place for place, name in enumerate(pairs.names)}
    kept_back = set(held_out.names if held_out else ())
    kept = triplets.take([n for n, name in enumerate(triplets.names) if name not in kept_back])
    if places.keys().isdisjoint(kept.names):
        raise InputError(
            f"No labelled frame, such as {pairs.names[0]}, has the name of a triplet, such as "
            f"{triplets.names[0]}, so the two cannot be joined."
        )

    def read(index: int) -> dict[str, Any]:
        example, place = kept[index], places.get(kept.names[index])
        if place is None:
            return {**example, "depth": np.zeros(example["frames"].shape[1:3], np.float32)}
        return {**example, "depth": pairs[place]["depth"]}

    return Samples(kept.names, read)


def _subset(examples: Samples[Any], count: int, seed: int) -> Samples[Any]:
    """`count` examples, or all for 0. With one seed, a smaller subset lies inside a larger one."""
    if count > len(examples):
        raise InputError(f"data.subset is {count}, but there are only {len(examples)} examples.")
    if not count:
        return examples
    # RandomState's stream is frozen, so a run resumes on the same subset under any NumPy.
    return examples.take(sorted(np.random.RandomState(seed).permutation(len(examples))[:count]))


def resized_pairs(
    frames: Samples[Labelled],
    wanted: Size,
    whole: bool,
    scoring: Scoring,
    data: str,
    indoors: bool = False,
    teacher_size: Size | None = None,
) -> Samples[Pair]:
    """At the wanted size, or if `whole`, covering it. Labels out of range become holes.

    With `indoors`, each also has its frame's flag, and so can be taken for a frame again.
    """

    def read(index: int) -> Any:
        frame = frames[index]
        size = covering(frame.image.shape[:2], wanted) if whole else wanted
        depth = resize_label(np.where(frame.depth > scoring.min_depth, frame.depth, 0), size)
        cap = scoring.of(frame).max_depth
        valid = (depth > scoring.min_depth) & (depth < cap)
        pair = {"image": resize_image(frame.image, size), "depth": (depth * valid).astype("f4")}
        if teacher_size:
            pair["teacher_image"] = resize_image(frame.image, teacher_size)
        return pair | {"indoors": frame.indoors} if indoors else pair

    if not any(read(index)["depth"].any() for index in range(len(frames))):
        raise InputError(
            f"{data} has no valid pixel in any of its {len(frames)} training labels, such as that "
            f"of {frames.names[0]}: none lies between {scoring.min_depth} and "
            f"{scoring.max_depth:g} m. Check the files and their unit with `jaxdepth inspect`."
        )
    return Samples(frames.names, read)
