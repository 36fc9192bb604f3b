"""The networks that a run begins with: new ones, or those of the model that `start_from` names."""

from pathlib import Path
from typing import Any

from flax import nnx
from ml_collections import ConfigDict

from jaxdepth.errors import InputError
from jaxdepth.models.arrays import arrays_of, assign
from jaxdepth.models.depth import decoder_options
from jaxdepth.objectives.methods import METHODS
from jaxdepth.stored import find_model, model_record, read_all, without_downloads


def new_networks(config: ConfigDict, resuming: bool) -> Any:
    """A run that resumes needs no weights but the teacher's."""
    if config.start_from and not resuming:
        source = find_model(config.start_from)
        _check_same_depth_network(ConfigDict(model_record(source)["settings"]), config, source)
        return networks_from(source, config)[0]
    config = without_downloads(config, "encoder pose" * resuming)
    return METHODS[config.objective].model(config, nnx.Rngs(config.seed))


def networks_from(source: Path, config: ConfigDict) -> tuple[Any, set[str]]:
    """The networks of `config`, and the names of those that took their arrays from `source`."""
    stored = read_all(source)
    names = {name.partition(".")[0] for name in stored}
    config = without_downloads(config, "encoder pose" if "pose" in names else "encoder")
    networks = METHODS[config.objective].model(config, nnx.Rngs(config.seed))
    names &= {name.partition(".")[0] for name in arrays_of(networks)}
    for name in sorted(names):
        part = {k.partition(".")[2]: v for k, v in stored.items() if k.startswith(f"{name}.")}
        assign(getattr(networks, name), part, f"The {name} network of {source}")
    return networks, names


def _check_same_depth_network(old: ConfigDict, new: ConfigDict, source: Path) -> None:
    """Equal shapes are not enough: the decoder's settings say what its outputs mean."""
    if old.decoder.name != new.decoder.name:
        raise InputError(
            f"{source} has the {old.decoder.name} decoder, and this recipe the {new.decoder.name} "
            "one. Use the recipe that it was trained with."
        )
    was, now = (
        {"encoder.name": each.encoder.name}
        | {f"decoder.{key}": value for key, value in decoder_options(each).items()}
        for each in (old, new)
    )
    if needed := [f"{key}={value}" for key, value in was.items() if now[key] != value]:
        raise InputError(f"To start from {source}, set {' '.join(needed)}.")
