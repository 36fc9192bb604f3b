"""Parse the words of `jaxdepth compare` into the recipes and models to compare."""

import hashlib
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxdepth.runtime.errors import InputError, unknown
from jaxdepth.storage.models import find_model
from jaxdepth.training.config.recipes import built_in_recipes, recipe
from jaxdepth.training.config.settings import read_settings

_SETTING = r"[A-Za-z_][\w.]*="  # how `key=value` begins


class Entry(NamedTuple):
    """A recipe with its settings, or a stored model. It gets a row in the table."""

    label: str
    source: str  # the recipe's name or file, or the model's path
    overrides: tuple[str, ...] | None  # None for a stored model
    varied: tuple[str, ...] = ()  # the overrides that come from `--vary`

    def sets(self, key: str) -> bool:
        """Return whether one of its overrides sets this key."""
        return any(override.startswith(f"{key}=") for override in self.overrides or ())

    @property
    def folder(self) -> str:
        """The name of the folder for its runs: readable, and different for every label."""
        readable = re.sub(r"[^\w.=-]+", "_", self.label).strip("._")[-60:]
        return f"{readable}-{hashlib.sha256(ascii(self.label).encode()).hexdigest()[:6]}"


def parse_entries(words: Sequence[str], vary: Sequence[str]) -> list[Entry]:
    """Return the entries, once their settings and their models are checked.

    A word is `RECIPE[,key=value...]`, a model, or `key=value` for every recipe. Each text in `vary`
    is `key=a,b`, and a recipe gives an entry for every combination of those values.
    """
    shared = [word for word in words if re.match(_SETTING, word)]
    entries = []
    for word in words:
        if word in shared:
            continue
        source, *specific = re.split(f",(?={_SETTING})", word)
        if source not in built_in_recipes() and not source.endswith(".py"):
            _check_model(word)
            entries.append(Entry(word, word, None))
            continue
        for varied in itertools.product(*map(_parse_choices, vary)):
            overrides = (*shared, *specific, *varied)
            read_settings(recipe(source, overrides))  # raises now, before anything is trained
            entries.append(Entry(" ".join([source, *specific, *varied]), source, overrides, varied))

    labels = {entry.label for entry in entries}
    if not entries or len(labels) < len(entries):
        raise InputError("Give one or more recipes or models to compare, each once.")
    if (shared or vary) and all(entry.overrides is None for entry in entries):
        raise InputError("Settings and --vary are for recipes, and these are all stored models.")
    return entries


def _parse_choices(text: str) -> list[str]:
    """Turn `key=a,b` into the overrides `key=a` and `key=b`."""
    key, _, values = text.partition("=")
    if not values or key == "seed":
        raise InputError(f"--vary takes key=a,b, for any key but the seed, not '{text}'.")
    return [f"{key}={value}" for value in values.split(",")]


def _check_model(word: str) -> None:
    """Raise unless the word names a model. A plain word may be a mistyped recipe instead."""
    try:
        find_model(word)
    except InputError as error:
        if not word.isidentifier():
            raise
        as_recipe = unknown("recipe", word, built_in_recipes())
        raise InputError(f"{as_recipe} As a model: {error}") from None
