"""The networks that a run begins with: new ones, or parts of the model that `start_from` names."""

import dataclasses
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flax import nnx
from ml_collections import ConfigDict

from jaxdepth.methods.term import Networks
from jaxdepth.models.arrays import arrays_of, assign, under
from jaxdepth.models.depth import NetworkSettings
from jaxdepth.models.encoders.lora import merged
from jaxdepth.models.encoders.registry import encoder_kind, stored_architecture
from jaxdepth.runtime.errors import InputError
from jaxdepth.storage.models import find_model, model_record, read_all
from jaxdepth.training.config.adoption import adopted
from jaxdepth.training.config.defaults import completed
from jaxdepth.training.config.revisions import as_begun
from jaxdepth.training.config.schema import Settings, network_settings, typed
from jaxdepth.training.new_head import with_new_head
from jaxdepth.training.teacher import describe_teacher, load_teacher


def prepared(config: ConfigDict, begun: dict[str, Any] | None = None) -> Settings:
    """The typed settings, with what the starting model and the encoder's weights say of themselves.

    A run that has `begun` finds that in its own record, so their files need no longer exist.
    """
    config, start = completed(config), None
    encoder = config.encoder
    if begun is not None:
        start, config = begun.get("start"), as_begun(config, begun)
        encoder = config.encoder
        stored = begun.get("settings", config)["encoder"]["architecture"]
        encoder.architecture = encoder.architecture or stored
    elif config.start_from:
        record = model_record(find_model(config.start_from))
        start = {key: record.get(key, "") for key in ("settings", "kind", "licence")}
    elif not encoder.architecture:
        encoder.architecture = stored_architecture(encoder.name, encoder.weights)
    if start:
        start["settings"] = completed(start["settings"]).to_dict()
    teacher = describe_teacher(config.teacher.model) if config.teacher.model else None
    config = adopted(config, start) if start else config
    _drop_impossible_adapters(config)
    return typed(config, start, teacher)


def _drop_impossible_adapters(config: ConfigDict) -> None:
    """`robust` takes any encoder, though only DINOv2 has adapters."""
    encoder = config.encoder
    has_adapters = encoder.lora and encoder_kind(encoder.name).architecture
    if config.augment.adapters_only and not has_adapters:
        warnings.warn(
            f"{encoder.name} has no adapters here, so the whole network sees the degraded frames.",
            stacklevel=1,
        )
        encoder.lora, config.augment.adapters_only = 0, False


def new_networks(
    settings: Settings, say: Callable[[str], None], resuming: bool = False
) -> Networks:
    """A run that resumes needs no weights but the teacher's."""
    networks = _started(settings, say, resuming)
    if settings.teacher and settings.objective.terms:
        load_teacher(networks, settings.objective.settings.teacher.model)
    return networks


def _started(settings: Settings, say: Callable[[str], None], resuming: bool) -> Networks:
    run, objective, rngs = settings.run, settings.objective, nnx.Rngs(settings.run.seed)
    if resuming:
        return objective.networks(rngs, stored=("depth", "pose"))
    if not run.start_from:
        return objective.networks(rngs)

    source = find_model(run.start_from)
    old, new = network_settings(model_record(source)["settings"]), settings.network
    if old.encoder.name != new.encoder.name:
        raise InputError(f"To start from {source}, set encoder.name={old.encoder.name}.")
    arrays = merged(read_all(source))
    depth, others = under("depth", arrays), {name.split(".")[0] for name in arrays} - {"depth"}
    whole = run.start_parts != "encoder" and old.decoder_name == new.decoder_name
    if run.start_parts == "depth" or not whole:
        others = set()
    networks = objective.networks(rngs, stored={"depth", *others})
    if "start" in networks.names:
        held = {name: depth[name] for name in arrays_of(networks.start)}
        assign(networks.start, held, f"The depth network of {source}")
    if not whole:
        assign(networks.depth.encoder, under("encoder", depth), f"The encoder of {source}")
        say(f"Took the encoder alone from {run.start_from}. The {new.decoder_name} decoder is new.")
        return networks

    if new.decoder_name == "dpt":
        depth = with_new_head(networks.depth, depth, old.decoder, new.decoder)
    else:
        _check_same_decoder(old, new, source)
    assign(networks.depth, depth, f"The depth network of {source}")
    for name in others.intersection(networks.names):
        assign(getattr(networks, name), under(name, arrays), f"The {name} network of {source}")
    taken = [f"the {new.encoder.name} encoder", f"the {new.decoder_name} decoder"]
    taken += [name for name in networks.names if name in others]
    fresh = [
        name
        for name in networks.names
        if name not in (*others, "depth", "teacher", "teacher_decoder", "start")
    ]
    say(f"Took from {run.start_from}: {', '.join(taken)}. New: {', '.join(fresh) or 'nothing'}.")
    return networks


def _check_same_decoder(old: NetworkSettings, new: NetworkSettings, source: Path) -> None:
    """Equal shapes are not enough: the decoder's settings say what its outputs mean."""
    was, now = dataclasses.asdict(old.decoder), dataclasses.asdict(new.decoder)
    if now.get("dense_scale"):  # the data has switched it on, and will teach the scale anew
        was["dense_scale"] = True
    if needed := [f"decoder.{key}={value}" for key, value in was.items() if now[key] != value]:
        raise InputError(
            f"To start from {source}, set {' '.join(needed)}. Or set start_parts=encoder, for a "
            "new decoder."
        )
