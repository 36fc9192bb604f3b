"""The rows of a comparison, from the words of its command."""

import hashlib
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxdepth.runtime.errors import InputError, unknown
from jaxdepth.storage.models import find_model
from jaxdepth.training.config.recipes import built_in_recipes, recipe
from jaxdepth.training.config.schema import typed

_SETTING = r"[A-Za-z_][\w.]*="


class Entry(NamedTuple):
    label: str
    source: str  # a recipe, or a stored model
    settings: tuple[str, ...] | None  # None for a stored model
    varied: tuple[str, ...] = ()

    @property
    def folder(self) -> str:
        plain = re.sub(r"[^\w.=-]+", "_", self.label).strip("._")[-60:]
        return f"{plain}-{hashlib.sha256(ascii(self.label).encode()).hexdigest()[:6]}"


def entries_of(words: Sequence[str], varied: Sequence[str]) -> list[Entry]:
    """A word is `key=value` for every recipe, `RECIPE[,key=value...]`, or a model."""
    shared = [word for word in words if re.match(_SETTING, word)]
    entries = []
    for word in (word for word in words if word not in shared):
        source, *own = re.split(f",(?={_SETTING})", word)
        if source not in built_in_recipes() and not source.endswith(".py"):
            _check_model(word)
            entries.append(Entry(word, word, None))
            continue
        for choice in itertools.product(*map(_choices, varied)):
            settings = (*shared, *own, *choice)
            typed(recipe(source, settings))
            entries.append(Entry(" ".join([source, *own, *choice]), source, settings, choice))
    labels = [entry.label for entry in entries]
    if not entries or len(set(labels)) < len(labels):
        raise InputError("Give one or more recipes or models to compare, each once.")
    if (shared or varied) and all(entry.settings is None for entry in entries):
        raise InputError("Settings and --vary are for recipes, and these are all stored models.")
    return entries


def _choices(text: str) -> list[str]:
    key, _, values = text.partition("=")
    if not values or key == "seed":
        raise InputError(f"--vary takes key=a,b, for any key but the seed, not '{text}'.")
    return [f"{key}={value}" for value in values.split(",")]


def _check_model(word: str) -> None:
    try:
        find_model(word)
    except InputError as error:
        if word.isidentifier():
            raise InputError(
                f"{unknown('recipe', word, built_in_recipes())} As a model: {error}"
            ) from None
        raise
