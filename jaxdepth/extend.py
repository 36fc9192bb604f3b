"""Adding a loss, an encoder or a kind of data from a recipe file. See `examples/`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxtyping import Array, Float

from jaxdepth.data.samples import Dataset, Labelled, Samples, Scoring
from jaxdepth.data.sources import READERS
from jaxdepth.errors import InputError
from jaxdepth.losses.regression import LOSSES
from jaxdepth.models.encoders import ENCODERS, Encoder
from jaxdepth.objectives.structure import ADDED_TERMS, TERMS

__all__ = [
    "Dataset",
    "Encoder",
    "Labelled",
    "Samples",
    "Scoring",
    "add_data",
    "add_encoder",
    "add_loss",
    "add_term",
]
_BUILT_IN = {"loss": {*LOSSES}, "term": {*TERMS}, "encoder": {*ENCODERS}, "data": {*READERS}}
_LOGGED = ("step", "loss", "learning_rate", "name")


def add_loss(name: str, loss: Callable[..., Float[Array, " b"]]) -> None:
    """For `loss.name`: (prediction, target, mask, *, constants) -> a value for each image."""
    LOSSES[_checked("loss", name)] = loss


def add_term(
    name: str, term: Callable[[Float[Array, "b _ _"], Float[Array, "b h w 3"]], Float[Array, " b"]]
) -> None:
    """For view synthesis, with the weight `loss.NAME`: (inverse depth, image) -> the same."""
    ADDED_TERMS[_checked("term", name)] = term


def add_encoder(name: str, construct: Callable[..., Encoder]) -> None:
    """For `encoder.name`: an NNX module, called with `rngs=`. Set `encoder.weights=random`."""
    ENCODERS[_checked("encoder", name)] = (construct, "")


def add_data(kind: str, reader: Callable[[Path], Any]) -> None:
    """For `--data KIND:PATH`: a `Dataset` from the path, and its options as keywords of text."""
    READERS[_checked("data", kind)] = reader


def _checked(kind: str, name: str) -> str:
    if name in (*_BUILT_IN[kind], *_LOGGED) or not re.fullmatch(r"\w+", name):
        raise InputError(f"'{name}' is taken, or is not one word. Give this {kind} another name.")
    return name
