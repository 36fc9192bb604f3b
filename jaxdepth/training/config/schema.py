"""Every setting, typed. A recipe becomes `Settings` once, at the edge, where it is checked."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jaxdepth.data.examples import DataSettings
from jaxdepth.formats.images import covering
from jaxdepth.losses.registry import LOSSES
from jaxdepth.methods import structure
from jaxdepth.methods.objective import Objective
from jaxdepth.methods.registry import BUILT_IN_TERMS, TERMS
from jaxdepth.methods.settings import ObjectiveSettings, TeacherModel, Tuning
from jaxdepth.methods.term import Term
from jaxdepth.models.decoders.registry import DECODERS
from jaxdepth.models.depth import DepthKind, NetworkSettings
from jaxdepth.models.encoders.dinov2_files import PATCH
from jaxdepth.models.encoders.registry import EncoderSettings, encoder_kind
from jaxdepth.runtime.errors import InputError, unknown
from jaxdepth.runtime.settings import check, read
from jaxdepth.training.config.defaults import GROUPS, completed
from jaxdepth.training.config.losses import loss_constants
from jaxdepth.training.config.training import OptimizerSettings, RunSettings


@dataclasses.dataclass(frozen=True)
class Settings:
    run: RunSettings
    optimizer: OptimizerSettings
    data: DataSettings
    objective: Objective
    tuning: Tuning
    recipe: dict[str, Any]  # the same by their keys, as a record stores them
    start: dict[str, Any]  # the `settings`, `kind` and `licence` of the model in `start_from`
    teacher: dict[str, Any]  # the same of `teacher.model`, with its `size`, `cameras` and `digest`

    @property
    def network(self) -> NetworkSettings:
        return self.objective.settings.network

    @property
    def weighted_terms(self) -> dict[str, Term]:
        return {name: term for name, term in self.objective.terms if self.tuning.weights[name]}

    def kind(self, has_distances: bool) -> DepthKind:
        """What the network learns, from data that has or lacks distances such as poses."""
        loss = self.recipe["loss"]
        metres = bool(loss["labels"]) and loss["name"] != "ssi"
        if self.network.has_scale and (metres or has_distances or loss["hold_scale"]):
            return "metric"
        if loss["imitation"] and self.teacher.get("kind") == "metric":
            return "metric" if self.network.has_scale else "scale"
        if metres or any("motion" in term.needs for term in self.weighted_terms.values()):
            return "scale"
        if loss["imitation"] and self.teacher:
            return self.teacher["kind"]
        return "affine" if loss["labels"] or loss["gradient_matching"] else "scale"

    def changed(self, values: Mapping[str, Any]) -> "Settings":
        """A copy with other values under these dotted keys."""
        config = completed(self.recipe)
        config.update_from_flattened_dict(values)
        return typed(config, self.start, self.teacher)


def typed(
    config: ConfigDict | Mapping[str, Any],
    start: dict[str, Any] | None = None,
    teacher: dict[str, Any] | None = None,
) -> Settings:
    """Raises an InputError that names the first bad key."""
    recipe = completed(config).to_dict()
    groups: dict[str, Any] = {k: read(kind, recipe[k], f"{k}.") for k, kind in GROUPS.items()}
    run = read(
        RunSettings, {k: v for k, v in recipe.items() if k not in (*GROUPS, "decoder", "loss")}
    )
    loss, noise = recipe["loss"], groups["noise"]
    values = {f"loss.{name}": value for name, value in loss_constants(loss).items()}
    weights = _weights(loss, groups["pose"].method)
    parts = {name: groups[name] for name in ("augment", "pose", "teacher", "view_synthesis")}
    settings = ObjectiveSettings(
        network_settings(recipe),
        **parts,
        label_loss=LOSSES[loss["name"]],
        dtype=run.dtype,
        remat=run.remat,
        start=_frozen_copy(start["settings"]) if start else None,
        teacher_model=_teacher_model(teacher, run) if teacher else None,
    )
    _check_size(run, settings.network, [TERMS[key] for key, weight in weights.items() if weight])
    _check_cache(settings)
    _check_adapters(settings, weights)
    for key, cached in (("encoder", settings.network.encoder), ("teacher", settings.teacher)):
        if cached.cache and groups["data"].workers:
            raise InputError(f"{key}.cache needs the trainer's device. Set data.workers=0.")
    # The term on labels goes by the name of its loss, in the logs and among the weights.
    names = {key: loss["name"] if key == "labels" else key for key in weights}
    return Settings(
        run,
        groups["optimizer"],
        groups["data"],
        Objective(settings, tuple((name, TERMS[key]) for key, name in names.items())),
        Tuning(
            {**dict.fromkeys(structure.TERMS, 0.0), **{names[key]: weights[key] for key in names}},
            values
            | {"noise.e": noise.e, "noise.k": noise.k, "flow.interval": groups["flow"].interval},
        ),
        recipe,
        start or {},
        teacher or {},
    )


def network_settings(recipe: Mapping[str, Any]) -> NetworkSettings:
    """From a completed recipe. A stored model needs no more, so none of its terms need exist."""
    options, loss = dict(recipe["decoder"]), recipe["loss"]
    if (name := options.pop("name")) not in DECODERS:
        raise unknown("decoder", name, DECODERS)
    if name == "unet" and options["output"] == "auto":
        needs_positive = loss["name"] == "scaled_si" or loss["photometric"]
        options["output"] = "log" if needs_positive else "linear"
    encoder = read(EncoderSettings, recipe["encoder"], "encoder.")
    return NetworkSettings(encoder, name, read(DECODERS[name].settings, options, "decoder."))


def _frozen_copy(recipe: Mapping[str, Any]) -> NetworkSettings:
    network = network_settings(completed(recipe).to_dict()).without_download()
    return dataclasses.replace(network, encoder=dataclasses.replace(network.encoder, lora=0))


def _teacher_model(teacher: Mapping[str, Any], run: RunSettings) -> TeacherModel:
    height, width = teacher["size"]
    if teacher["settings"]["keep_shape"] and run.height and run.width:
        height, width = covering((run.height, run.width), (height, width), PATCH)
    return TeacherModel(_frozen_copy(teacher["settings"]), (height, width), teacher["kind"])


def _check_size(run: RunSettings, network: NetworkSettings, terms: list[Term]) -> None:
    """Patches of 14 pixels need an encoder that has them, and nothing that halves the image."""
    if run.keep_shape and not network.is_depth_anything:
        raise InputError("keep_shape needs a DINOv2 encoder and decoder.name=dpt.")
    if run.height % 32 == run.width % 32 == 0:
        return
    halved = any("motion" in t.needs or {"illumination", "texture"} & {*t.networks} for t in terms)
    patches = (
        encoder_kind(network.encoder.name).architecture and DECODERS[network.decoder_name].any_grid
    )
    if halved or not patches or run.height % 14 or run.width % 14:
        raise InputError(
            f"height and width must be multiples of 32, not {run.height} and {run.width}. "
            "Multiples of 14 serve only for DINOv2 under the dpt, unet or light decoder, without "
            "view synthesis or the Retinex terms."
        )


def _check_cache(settings: ObjectiveSettings) -> None:
    encoder, augment = settings.network.encoder, settings.augment
    changed = augment.jitter or augment.swap or augment.degrade or augment.distort or augment.zoom
    if encoder.cache and (encoder.learns or changed):
        raise InputError(
            "encoder.cache needs features that never change. Set encoder.frozen=true, and "
            "encoder.lora and every key under augment but flip to 0."
        )


def _check_adapters(settings: ObjectiveSettings, weights: Mapping[str, Any]) -> None:
    taught = weights.get("clean_features") or weights.get("clean_depth")
    if settings.augment.adapters_only and not taught:
        raise InputError(
            "Under augment.adapters_only, only loss.clean_features and loss.clean_depth train the "
            "adapters. Set one of them, or augment.adapters_only=false."
        )


def _weights(loss: Mapping[str, Any], pose_method: str) -> dict[str, Any]:
    """Of the terms to compute. One of weight 0 is still logged if it needs nothing more."""
    given = {key: loss[key] for key in TERMS if loss.get(key) is not None}
    for key, weight in given.items():
        check(f"loss.{key}", weight, float)
    if pose_method != "tracks":
        del given["tracks"], given["metres"]
    if not any(given.values()):
        raise InputError("Every term has the weight 0. Set one, such as loss.labels=1.")
    networks = {name for key, weight in given.items() if weight for name in TERMS[key].networks}

    def is_logged(key: str) -> bool:
        free = not TERMS[key].needs and networks.issuperset(TERMS[key].networks)
        return key not in BUILT_IN_TERMS or (free and bool(loss["photometric"]))

    return {key: weight for key, weight in given.items() if weight or is_logged(key)}
