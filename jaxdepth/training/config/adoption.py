"""What the model in `start_from` changes in a recipe."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jaxdepth.training.config.defaults import completed
from jaxdepth.training.config.training import RunSettings

_DECODER_RATE = 0.1  # for a trained decoder, at a rate that was meant for a new one
_MOST_PIXELS = 384 * 576
_HOLD = {"labels": 1.0, "video": 0.02}  # the two kinds of loss differ that much in size


def adopted(config: ConfigDict, start: Mapping[str, Any]) -> ConfigDict:
    """A model with the `dpt` decoder brings its network to any recipe, and is held near itself."""
    config, theirs = completed(config).unlock(), start["settings"]
    was_dpt = config.decoder.name == "dpt"
    brings = config.start_parts == "auto" or (was_dpt and config.start_parts != "encoder")
    if theirs["decoder"]["name"] != "dpt" or not brings:
        if config.encoder.name == theirs["encoder"]["name"]:
            config.encoder.architecture = theirs["encoder"]["architecture"]
        if config.decoder.name == theirs["decoder"]["name"] == "scaled":
            config.decoder.dense_scale |= theirs["decoder"]["dense_scale"]
        return config

    config.encoder.update({key: theirs["encoder"][key] for key in ("name", "architecture")})
    if not was_dpt:
        config.decoder = {"name": "dpt"}
        config = completed(config)
        config.optimizer.decoder_rate *= _DECODER_RATE
    config.decoder.update({key: theirs["decoder"][key] for key in ("neck", "fusion", "head")})
    if not theirs["decoder"]["relative"]:
        config.decoder.max_depth = config.decoder.max_depth or theirs["decoder"]["max_depth"]
    if config.pixels == RunSettings.pixels:  # as many tokens as it trained on, within reason
        config.pixels = min(theirs["height"] * theirs["width"] * 16**2 // 14**2, _MOST_PIXELS)
    if config.loss.hold is None:
        config.loss.hold = _HOLD["video" if config.loss.photometric else "labels"]
    return config
