"""Adding a loss, a term, a network or a kind of data from a recipe file. See `examples/`."""

import dataclasses
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxtyping import Array, Float

from jaxdepth.data.samples import Dataset, Labelled, Samples, Scoring
from jaxdepth.data.specs import READERS
from jaxdepth.losses.registry import LOSSES
from jaxdepth.methods.registry import TERMS
from jaxdepth.methods.term import Inputs, Networks, Term
from jaxdepth.models.decoders.prediction import Decoder, Prediction
from jaxdepth.models.decoders.registry import DECODERS, DecoderKind
from jaxdepth.models.encoders.interface import Encoder
from jaxdepth.models.encoders.registry import ENCODERS, EncoderKind
from jaxdepth.runtime.errors import InputError

__all__ = [
    "Dataset",
    "Decoder",
    "Encoder",
    "Inputs",
    "Labelled",
    "Networks",
    "Prediction",
    "Samples",
    "Scoring",
    "Term",
    "add_data",
    "add_decoder",
    "add_encoder",
    "add_loss",
    "add_term",
]
_BUILT_IN = {
    "loss": {*LOSSES},
    "term": {*TERMS},
    "encoder": {*ENCODERS},
    "decoder": {*DECODERS},
    "data": {*READERS},
}
_LOGGED = ("step", "loss", "learning_rate", "name")


def add_loss(name: str, loss: Callable[..., Float[Array, " b"]]) -> None:
    """For `loss.name`: (prediction, target, mask, *, constants) -> a value for each image."""
    LOSSES[_checked("loss", name)] = loss


def add_term(name: str, term: Term | Callable[[Array, Array], Float[Array, " b"]]) -> None:
    """With the weight `loss.NAME`: a `Term`, or a function of inverse depth and the image."""
    if not isinstance(term, Term):
        function = term
        term = Term(lambda x: function(x.inverse_depths[0], x.image), regularises=True)
    TERMS[_checked("term", name)] = term


def add_encoder(name: str, construct: Callable[..., Encoder]) -> None:
    """For `encoder.name`: an NNX module, called with `rngs=`. Set `encoder.weights=random`."""
    ENCODERS[_checked("encoder", name)] = EncoderKind(construct)


def add_decoder(name: str, construct: Callable[..., Decoder], *, has_scale: bool = True) -> None:
    """For `decoder.name`: an NNX module, called with the encoder and `rngs=`.

    Each further argument that has a default becomes a key under `decoder.`. Set `has_scale` to
    false for a decoder that normalises its maps, and so cannot learn metres.
    """
    # NNX's metaclass hides a module's own signature.
    function = construct.__init__ if inspect.isclass(construct) else construct
    parameters = inspect.signature(function).parameters.values()
    fields = [
        (each.name, type(each.default), each.default)
        for each in parameters
        if each.default is not each.empty and each.name != "rngs"
    ]
    DECODERS[_checked("decoder", name)] = DecoderKind(
        lambda encoder, settings, rngs: construct(encoder, **vars(settings), rngs=rngs),
        dataclasses.make_dataclass("Settings", fields, frozen=True),
        lambda _: has_scale,
    )


def add_data(kind: str, reader: Callable[[Path], Any]) -> None:
    """For `--data KIND:PATH`: a `Dataset` from the path, and its options as keywords of text."""
    READERS[_checked("data", kind)] = reader


def _checked(kind: str, name: str) -> str:
    if name in (*_BUILT_IN[kind], *_LOGGED) or not re.fullmatch(r"\w+", name):
        raise InputError(f"'{name}' is taken, or is not one word. Give this {kind} another name.")
    return name
