"""Finding a recipe and applying `key=value` overrides."""

import ast
import functools
import operator
import runpy
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxdepth.methods.registry import TERMS
from jaxdepth.runtime.errors import InputError, describe, unknown
from jaxdepth.training.config.defaults import completed
from jaxdepth.training.config.losses import constant_keys

_PACKAGE = Path(__file__).parents[2]
# A wheel carries the recipes inside the package; a checkout has them beside it.
_BUILT_IN = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_SWITCHES = ("loss.name=", "decoder.name=")
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


def built_in_recipes() -> dict[str, str]:
    """The name and the one-line description of each."""
    files = sorted(_BUILT_IN.glob("*.py"))
    return {file.stem: ast.get_docstring(ast.parse(file.read_bytes())) or "" for file in files}


def recipe(name: str | Path, overrides: Iterable[str] = ()) -> ConfigDict:
    """The settings of a built-in recipe, or of a Python file that defines `get_config()`.

    Each override has the form `key=value`, as on the command line. The result is locked: setting
    a key that it lacks is an error.
    """
    file = _BUILT_IN / f"{name}.py" if str(name) in built_in_recipes() else Path(name)
    if not file.is_file():
        if file.suffix:
            raise InputError(f"The recipe file {file} does not exist.")
        raise unknown("recipe", str(name), built_in_recipes())
    config = _run(file)
    if not isinstance(config, ConfigDict):
        raise InputError(f"{file} must define get_config(), which must return a ConfigDict.")
    config = completed(config)
    # Another loss or decoder brings other keys, so it has to come first.
    overrides = list(overrides)
    for override in sorted(overrides, key=lambda each: not each.startswith(_SWITCHES)):
        _apply(config, override)
        if override.startswith(_SWITCHES):
            config = completed(config)
    chosen = any(override.startswith("decoder.name=") for override in overrides)
    if chosen and config.start_from and config.start_parts == "auto":
        config.start_parts = "all"  # or the starting model's decoder might replace that one
    return config


def run_extension(file: Path) -> None:
    """Runs a recipe file for the encoders, losses and data that it adds."""
    _run(file)


def _run(file: Path) -> Any:
    """What the file's `get_config()` returns, or None if it has none."""
    if not file.is_file():
        raise InputError(f"The recipe file {file} does not exist, or is a folder.")
    try:
        return runpy.run_path(str(file)).get("get_config", lambda: None)()
    except Exception as error:
        if file.suffix != ".py":
            raise InputError(
                f"{file} is not a recipe. Give a name from `jaxdepth recipes`, or a Python file "
                "that defines get_config(). Other settings go after it, as key=value."
            ) from error
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(file)]
        raise InputError(
            f"The recipe {file}{lines[-1] if lines else ''} failed: {describe(error)}"
        ) from error


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by dotted key."""
    flat = {}
    for key, value in settings.items():
        nested = isinstance(value, Mapping)
        flat.update(flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value})
    return flat


def _apply(config: ConfigDict, override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise InputError(f"'{override}' is not a setting. Write key=value, such as steps=1000.")
    if key.startswith("loss.") and key[5:] in TERMS and key[5:] not in config.loss:
        with config.unlocked():  # a term of the user's, which any recipe can take
            config.loss[key[5:]] = 0.0
    current = flatten(config.to_dict())
    if key not in current:
        raise unknown("key", key, current)
    *path, leaf = key.split(".")
    kind = functools.reduce(operator.getitem, path, config).get_type(leaf)
    if text == "None" and current[key] is None:
        return
    try:
        value = _BOOLEANS[text.lower()] if kind is bool else kind(text)
    except (KeyError, TypeError, ValueError):
        expected = {bool: "true or false", int: "a whole number", float: "a number"}
        raise InputError(f"{key} must be {expected.get(kind, kind)}, not '{text}'.") from None
    if key == "loss.name" and value != current[key]:
        config.loss.update(dict.fromkeys(constant_keys(config.loss.to_dict())))
    if key == "objective" and value != current[key]:
        raise InputError(
            f"This recipe needs objective={current[key]}. To learn in another way, set the weights "
            "of the terms, such as loss.labels=1 and loss.photometric=0."
        )
    config.update_from_flattened_dict({key: value})
