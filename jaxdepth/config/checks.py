"""Refuses impossible settings before anything is downloaded or compiled."""

import fnmatch
import math
from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

from jaxdepth.config.losses import loss_constants
from jaxdepth.config.recipes import built_in_recipes, flatten, recipe
from jaxdepth.errors import InputError, unknown
from jaxdepth.objectives.structure import ADDED_TERMS

# (keys, test, what the test asks for). Every number must also be finite and not negative.
_RULES: list[tuple[str, Callable[[Any], bool], str]] = [
    (
        "height width",
        lambda v: v != 32 and v % 32 == 0,
        "a multiple of 32, and at least 64 (or 0, to follow the data)",
    ),
    (
        "steps batch_size accumulate log_every data.threads decoder.width decoder.*_depth loss.c",
        lambda v: v > 0,
        "above 0",
    ),
    ("seed steps", lambda v: v < 2**31, "below 2^31"),
    (
        "augment.* optimizer.warmup decoder.horizon decoder.ground loss.lam",
        lambda v: v <= 1,
        "between 0 and 1",
    ),
    ("dtype", lambda v: v in ("float32", "bfloat16", "auto"), "float32, bfloat16 or auto"),
    (
        "optimizer.schedule",
        lambda v: v in ("step", "cosine", "exponential", "constant"),
        "step, cosine, exponential or constant",
    ),
    ("loss.fraction", lambda v: v < 1, "below 1"),
    ("decoder.output", lambda v: v in ("auto", "linear", "log"), "auto, linear or log"),
    (
        "pose.method",
        lambda v: v in ("network", "alignment", "tracks"),
        "tracks, network or alignment",
    ),
    ("pose.downscale", lambda v: v in (1, 2, 4), "1, 2 or 4"),
    ("view_synthesis.levels", lambda v: 1 <= v <= 5, "between 1 and 5"),
]


def check_config(config: ConfigDict) -> None:
    """Raises an InputError that names the first bad key."""
    settings = flatten(config.to_dict())
    _check_keys(settings)
    for key, value in settings.items():
        if value is None and key.startswith("loss.") and "name" in config.loss:
            continue
        if isinstance(value, int | float) and not 0 <= value < math.inf:
            raise InputError(f"{key} must be finite and not negative, not {value}.")
        for patterns, holds, demand in _RULES:
            if any(fnmatch.fnmatch(key, p) for p in patterns.split()) and not holds(value):
                raise InputError(f"{key} must be {demand}, not {value}.")
    if config.objective == "regression":
        loss_constants(config.loss)
    decoder = config.decoder
    if "min_depth" in decoder and not decoder.min_depth < decoder.initial_depth < decoder.max_depth:
        raise InputError(
            "decoder.initial_depth must lie between decoder.min_depth and decoder.max_depth."
        )


def _check_keys(settings: dict[str, Any]) -> None:
    """The keys must be those of the built-in recipes that use the same decoder."""
    models = [flatten(recipe(name).to_dict()) for name in built_in_recipes()]
    by_decoder = {model["decoder.name"]: model for model in models}
    decoder = settings.get("decoder.name", "monodepth2")
    if decoder not in by_decoder:
        raise unknown("decoder", decoder, by_decoder)
    expected = by_decoder[decoder]
    if missing := sorted(expected.keys() - settings.keys()):
        raise InputError(
            f"The recipe lacks {', '.join(missing)}. Start from a built-in one that has the "
            f"{decoder} decoder: jaxdepth.recipe(NAME)."
        )
    added = {f"loss.{name}" for name in ADDED_TERMS}
    if expected["objective"] == "regression":  # the loss itself says which constants it takes
        added = {key for key in settings if key.startswith("loss.")}
    if extra := sorted(settings.keys() - expected.keys() - added):
        raise unknown("key", extra[0], expected)
    if settings["objective"] != expected["objective"]:
        raise InputError(
            f"The {decoder} decoder needs objective={expected['objective']}. To learn in another "
            "way, start from another recipe: `jaxdepth recipes` lists them."
        )
