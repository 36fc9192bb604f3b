"""Which sources a run trains on, which terms each feeds, and which frames it validates on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxdepth.data.examples import Request, Source
from jaxdepth.data.mixture import batch_shares
from jaxdepth.data.samples import Dataset, Labelled, Remarks, Samples, Scoring, remarks_of
from jaxdepth.data.sources.packed import Packed
from jaxdepth.data.specs import open_dataset, split_weight
from jaxdepth.formats.cameras import Camera, Capture
from jaxdepth.formats.sizes import Size
from jaxdepth.models.depth import DepthKind
from jaxdepth.runtime.errors import InputError
from jaxdepth.training.config.schema import Settings

Specs = str | Sequence[str]
_IDLE = {
    "flow": "only video and RGB-D recordings get flow labels",
    "velocity": "no source has speeds, poses or KITTI's oxts, so depth will not be in metres",
}
_ON_THE_GROUND = {"camera_height", "speeds"}  # options for a camera that rides at one height
_LEAST_ALIGNED = 48  # pixels on the shorter side; at 32, depth got worse as it trained


class Validation(NamedTuple):
    number: int  # the sources count from 1, and `val_data` goes on from there
    spec: str
    frames: Samples[Labelled]
    scoring: Scoring


class Plan(NamedTuple):
    settings: Settings  # in which those that follow the data have become numbers
    sources: list[Source]
    shares: list[int]  # of each batch
    val_data: list[str]
    validation: list[Validation]
    remarks: Remarks

    @property
    def capture(self) -> Capture:
        cameras: dict[str, Camera] = {}
        for number, source in enumerate(self.sources, 1):
            for name, camera in source.capture.cameras.items():
                cameras[f"{name} of source {number}" if name in cameras else name] = camera
        if self.settings.recipe["loss"]["imitation"]:  # its depth is for the teacher's camera
            cameras = _teachers_cameras(self.settings) | cameras
        metres = dict.fromkeys(name for each in self.sources for name in each.capture.metres)
        return Capture(cameras, tuple(metres))

    @property
    def kind(self) -> DepthKind:
        return self.settings.kind(bool(self.capture.metres))

    @property
    def crop(self) -> Size | None:
        return self.sources[0].request.size if self.settings.run.keep_shape else None

    def describe(self, devices: int) -> list[str]:
        lines, settings = self.capture.describe(), self.settings
        if "hold_scale" in settings.weighted_terms:
            lines.append(
                f"Metres come from {settings.run.start_from}, and are only as true as its own."
            )
        if settings.recipe["loss"]["labels"] and settings.network.decoder_name == "light":
            lines.append(
                "The light decoder gives relative depth, so the labels "
                "teach it no metres. decoder.name=unet learns them."
            )
        for name, reason in _IDLE.items():
            if name in settings.weighted_terms and all(
                name not in _fed(settings, each) for each in self.sources
            ):
                lines.append(f"loss.{name} is idle: {reason}.")
        pose, side = settings.objective.settings.pose, min(settings.run.height, settings.run.width)
        aligns = pose.method == "alignment" and any("frames" in s.fields for s in self.sources)
        if aligns and side // pose.downscale < _LEAST_ALIGNED:
            lines.append(
                f"The motion is solved on frames of only {side // pose.downscale} pixels on their "
                f"shorter side. Under {_LEAST_ALIGNED}, depth can get worse as it trains: lower "
                "pose.downscale, or enlarge the input."
            )
        if len(self.sources) == 1:
            return lines
        validated = {each.number for each in self.validation}
        for number, (source, share) in enumerate(zip(self.sources, self.shares, strict=True), 1):
            lines.append(
                f"Source {number}, {source.spec}: {len(source.examples)} examples, {share} in each "
                f"batch, for {', '.join(_fed(settings, source))}."
            )
            if validated and number not in validated:
                lines.append("  It has no labelled frames to validate on. --val-data adds some.")
            if share % (devices * settings.run.accumulate):
                lines.append(
                    f"  That share does not divide among {devices} devices, which is slow."
                )
        return lines


def plan_data(settings: Settings, data: Specs, val_data: Specs | None = None) -> Plan:
    if not (weighted := [split_weight(spec) for spec in _listed(data)]):
        raise InputError("Give at least one source of data.")
    specs, weights = zip(*weighted, strict=True)
    shares = batch_shares(weights, settings.run.batch_size, settings.run.accumulate)
    datasets = [open_dataset(spec) for spec in specs]
    validators = {spec: open_dataset(spec) for spec in _listed(val_data)}
    size = input_size(settings, datasets)
    settings = settings.changed({"height": size[0], "width": size[1]})
    run, teacher = settings.run, settings.objective.settings.teacher_model
    lenses = (each for each in _teachers_cameras(settings).values() if each.distorts)
    taught = (teacher.size if teacher else None, next(lenses, None))
    request = Request(size, _wanted(settings), settings.data, run.seed, run.keep_shape, *taught)
    sources = [Source(spec, request, each) for spec, each in zip(specs, datasets, strict=True)]
    _check_fed(settings, sources)

    validation: list[Validation] = []
    if settings.run.eval_every and settings.data.val_frames:
        validation = _validation(sources, validators, settings.data.val_frames)
    remarks = Remarks()
    for dataset in (*datasets, *validators.values()):
        remarks = remarks.joined(remarks_of(dataset))
    changes = (
        _ground(settings, sources)
        | _dense_scale(settings, sources)
        | _inherited_scale(settings, sources)
    )
    return Plan(settings.changed(changes), sources, shares, list(validators), validation, remarks)


def check_batch_size(settings: Settings, devices: int) -> None:
    if (run := settings.run).batch_size % (devices * run.accumulate):
        raise InputError(
            f"batch_size ({run.batch_size}) must be a multiple of the number of devices "
            f"({devices}) times accumulate ({run.accumulate})."
        )


def input_size(settings: Settings, datasets: Sequence[Dataset] = ()) -> Size:
    """A side of 0 follows the first source that tells its shape, to a multiple of 32 or 14."""
    height, width = settings.run.height, settings.run.width
    if height and width:
        return height, width
    if packs := [each for each in datasets if isinstance(each, Packed)]:
        return height or packs[0].size[0], width or packs[0].size[1]
    shapes = (each.frame_size() for each in datasets if hasattr(each, "frame_size"))
    follows = settings.recipe["loss"]["imitation"] and settings.teacher
    if follows and not settings.teacher["settings"]["keep_shape"]:
        rows, columns = settings.teacher["size"]
    else:
        rows, columns = next(shapes, (3, 4) if follows else (2, 3))
    factor = height / rows or width / columns or (settings.run.pixels / (rows * columns)) ** 0.5
    unit = 14 if (height + width) % 32 else 32
    height, width = (
        max(unit * round(side * factor / unit), 64 // unit * unit) for side in (rows, columns)
    )
    return height, width


def _teachers_cameras(settings: Settings) -> dict[str, Camera]:
    return {k: Camera.from_json(v) for k, v in settings.teacher.get("cameras", {}).items()}


def _listed(specs: Specs | None) -> list[str]:
    return [specs] if isinstance(specs, str) else list(specs or ())


def _wanted(settings: Settings) -> frozenset[str]:
    terms = [term for term in settings.weighted_terms.values() if not term.regularises]
    fields = {field for term in terms for field in term.fields or {"image"}}
    if "frames" in fields and settings.objective.settings.pose.method == "tracks":
        fields.add("tracks")
    if "velocity" in settings.weighted_terms:
        fields |= {"travel", "oxts"}  # KITTI's navigation data tells metres to that term alone
    return frozenset(fields | {field for term in terms for field in term.needs_one_of})


def _fed(settings: Settings, source: Source) -> list[str]:
    return [name for name, term in settings.weighted_terms.items() if term.is_fed_by(source.fields)]


def _check_fed(settings: Settings, sources: Sequence[Source]) -> None:
    """No term may go without data, and no data without a term."""
    terms = settings.weighted_terms
    for name, term in terms.items():
        if not any(term.fields <= source.fields for source in sources):
            reasons = " ".join(source.lacks for source in sources if source.lacks)
            fields = " and ".join(sorted(term.fields))
            raise InputError(f"No source has the {fields} that the term {name} needs. {reasons}")
    for source in sources:
        if all(terms[name].regularises for name in _fed(settings, source)):
            raise InputError(
                f"No term would learn from {source.spec}. Set loss.labels=1 for labelled images, "
                "or loss.photometric=1 for video."
            )
        learns = "metres" in terms or ("velocity" in terms and "travel" in source.fields)
        if source.capture.metres and not (learns and settings.network.has_scale):
            raise InputError(
                f"These settings cannot learn metres from {source.capture.metres[0]}. Use the "
                "recipe `video`, with its pose.method, loss.metres and decoder, or leave that "
                "option out."
            )
    if settings.data.holdout and not any(source.held_out for source in sources):
        raise InputError("data.holdout keeps labelled frames back, and this run trains on none.")


def _validation(
    sources: Sequence[Source], validators: dict[str, Dataset], count: int
) -> list[Validation]:
    """Each source's held-out frames, or else its `val` split. For a lone one, `val_data` wins."""
    found = []
    for number, source in enumerate(sources, 1):
        dataset, frames = source.dataset, source.held_out
        if source.spec in validators or (validators and len(sources) == 1):
            continue
        if frames is None and dataset.has_labels("val"):
            frames = dataset.labelled("val")
        if frames is not None:
            found.append(Validation(number, source.spec, frames, dataset.scoring))
    for number, (spec, dataset) in enumerate(validators.items(), len(sources) + 1):
        found.append(Validation(number, spec, dataset.labelled("val"), dataset.scoring))
    return [each._replace(frames=each.frames.at_most(count)) for each in found]


def _ground(settings: Settings, sources: Sequence[Source]) -> dict[str, float]:
    """`decoder.ground`, where it follows the data: the row above a bonnet."""
    riding = all(_ON_THE_GROUND & set(source.capture.metres) for source in sources)
    if settings.recipe["decoder"].get("ground") != 0 or not riding:
        return {}
    size = sources[0].request.size
    seen = sources[0].examples[0].get("mask", np.ones(size, bool)).sum(axis=1)
    return {"decoder.ground": float(np.flatnonzero(2 * seen >= seen.max())[-1] + 1) / size[0]}


def _dense_scale(settings: Settings, sources: Sequence[Source]) -> dict[str, float]:
    """Flow labels in metres are sure enough to let the map itself carry the scale."""
    taught = "flow" in settings.weighted_terms and any(
        "flow_in_metres" in s.fields for s in sources
    )
    return (
        {"decoder.dense_scale": True}
        if taught and settings.network.decoder_name == "scaled"
        else {}
    )


def _inherited_scale(settings: Settings, sources: Sequence[Source]) -> dict[str, float]:
    """A held model keeps its own metres, unless the data has some to teach."""
    loss, distances = settings.recipe["loss"], any(each.capture.metres for each in sources)
    held = loss["hold"] and loss["hold_scale"] is None and settings.start.get("kind") == "metric"
    if held and settings.network.has_scale and settings.kind(distances) != "metric":
        return {"loss.hold_scale": loss["hold"]}
    return {}
