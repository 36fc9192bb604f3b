"""The networks that a run begins with: new ones, or parts of the model that `start_from` names."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from flax import nnx

from jaxdepth.config.schema import Settings, network_settings
from jaxdepth.models.arrays import assign, under
from jaxdepth.models.depth import NetworkSettings
from jaxdepth.objectives.term import Networks
from jaxdepth.storage.models import find_model, model_record, read_all
from jaxdepth.system.errors import InputError


def new_networks(
    settings: Settings, say: Callable[[str], None], resuming: bool = False
) -> Networks:
    """A run that resumes needs no weights but the teacher's."""
    run, objective, rngs = settings.run, settings.objective, nnx.Rngs(settings.run.seed)
    if resuming:
        return objective.networks(rngs, stored=("depth", "pose"))
    if not run.start_from:
        return objective.networks(rngs)

    source = find_model(run.start_from)
    old, new = network_settings(model_record(source)["settings"]), settings.network
    if old.encoder.name != new.encoder.name:
        raise InputError(f"To start from {source}, set encoder.name={old.encoder.name}.")
    arrays = read_all(source)
    if run.start_parts == "encoder" or old.decoder_name != new.decoder_name:
        networks = objective.networks(rngs, stored=("depth",))
        assign(networks.depth.encoder, under("depth.encoder", arrays), f"The encoder of {source}")
        say(f"Took the encoder alone from {run.start_from}. The {new.decoder_name} decoder is new.")
        return networks

    _check_same_decoder(old, new, source)
    stored = {"depth"} if run.start_parts == "depth" else {name.split(".")[0] for name in arrays}
    networks = objective.networks(rngs, stored)
    for name in stored.intersection(networks.names):
        assign(getattr(networks, name), under(name, arrays), f"The {name} network of {source}")
    taken = ["encoder", "decoder", *(name for name in networks.names[1:] if name in stored)]
    fresh = [name for name in networks.names if name not in (*stored, "teacher")]
    say(f"Took from {run.start_from}: {', '.join(taken)}. New: {', '.join(fresh) or 'nothing'}.")
    return networks


def _check_same_decoder(old: NetworkSettings, new: NetworkSettings, source: Path) -> None:
    """Equal shapes are not enough: the decoder's settings say what its outputs mean."""
    was, now = dataclasses.asdict(old.decoder), dataclasses.asdict(new.decoder)
    if needed := [f"decoder.{key}={value}" for key, value in was.items() if now[key] != value]:
        raise InputError(
            f"To start from {source}, set {' '.join(needed)}. Or set start_parts=encoder, for a "
            "new decoder."
        )
