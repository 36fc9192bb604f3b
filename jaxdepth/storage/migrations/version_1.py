"""From format 1 to format 2.

In format 1 a model was described by its whole training recipe, and a checkpoint held Adam's two
moments. Nothing here asks a registry, so a record opens even if its network is a user's.
"""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxdepth.storage.migrations import version_1_defaults as defaults
from jaxdepth.storage.migrations.run_settings import migrate_run


def migrate_record(old: Mapping[str, Any]) -> dict[str, Any]:
    """Return the record of a model, a run or a search in format 2. It keeps its settings."""
    record = copy.deepcopy(dict(old))
    record["format_version"] = 2
    if "settings" not in record:
        return record

    record["settings"] = complete_settings(record["settings"])
    if "metric" in record:  # a search has settings, but describes no model
        record |= _model_keys(record)
        record.pop("training_images", None)
    if record.get("start"):
        record["start"] = _model_keys(record["start"])
    if record.get("teacher"):
        record["teacher"] = _model_keys(record["teacher"]) | {"digest": record["teacher"]["digest"]}
    return migrate_run(record)


def migrate_training(training: Mapping[str, Any]) -> dict[str, Any]:
    """Return a checkpoint's `training` item in format 2, with Adam's state under Optax's names."""
    optimizer = {"0.count": np.array(training["step"])}
    for moment in ("mu", "nu"):
        for name, array in training[moment].items():
            optimizer[f"0.{moment}.{name}"] = array
    return {"step": training["step"], "arrays": training["arrays"], "optimizer": optimizer}


def complete_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings with version 1's default for each key that they lack."""
    settings = _with_defaults(stored, defaults.SETTINGS)

    weights = defaults.WEIGHTS_BY_OBJECTIVE.get(settings["objective"], {})
    settings["loss"] = defaults.LOSS | weights | stored.get("loss", {})

    decoder = settings["decoder"]
    if decoder["name"] in defaults.DECODERS:
        # A recipe could also hold keys that only another decoder reads.
        keys = defaults.DECODERS[decoder["name"]]
        values = {key: decoder.get(key, default) for key, default in keys.items()}
        settings["decoder"] = {"name": decoder["name"], **values}
    return settings


def _with_defaults(values: Mapping[str, Any], table: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of nested values, in which the table fills each missing key."""
    filled = copy.deepcopy(dict(values))
    for key, default in table.items():
        if isinstance(default, Mapping):
            filled[key] = _with_defaults(values.get(key, {}), default)
        else:
            filled.setdefault(key, default)
    return filled


def _model_keys(old: Mapping[str, Any]) -> dict[str, Any]:
    """Return the JSON of a `ModelSpec`, from a record or from its `start` or `teacher`."""
    settings = complete_settings(old["settings"])
    # The first release knew no affine depth, and stored only whether depth was metric.
    kind = old.get("kind") or ("metric" if old["metric"] else "scale")
    return {
        "network": _network_keys(settings),
        "height": settings["height"],
        "width": settings["width"],
        "keep_shape": settings["keep_shape"],
        "kind": kind,
        "metric": kind == "metric",
        "cameras": old.get("cameras", {}),
        "metres_from": old.get("metres_from", []),
        "licence": old.get("licence", ""),
        "seen_corruptions": old.get("seen_corruptions", []),
        "image_statistics": old.get("training_images"),
        "input_kinds": {},
        "input_shapes": {},
        "input_dtypes": {},
    }


def _network_keys(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the JSON of a `NetworkSpec`, from complete settings."""
    decoder_settings = dict(settings["decoder"])
    decoder = decoder_settings.pop("name")
    if decoder == "unet" and decoder_settings["output"] == "auto":
        loss = settings["loss"]
        needs_positive_depth = loss["name"] == "scaled_si" or loss["photometric"]
        decoder_settings["output"] = "log" if needs_positive_depth else "linear"
    return {
        "encoder": settings["encoder"]["name"],
        "decoder": decoder,
        "decoder_settings": decoder_settings,
        "architecture": settings["encoder"]["architecture"],
        "lora": settings["encoder"]["lora"],
    }
