"""Every term, by its key under `loss.`. Networks are built in this order, which seeds depend on."""

from jaxdepth.methods import structure
from jaxdepth.methods.terms import (
    flow,
    hold,
    imitation,
    invariance,
    labels,
    metres,
    pseudo_depth,
    sc_depth,
    velocity,
)

_FILES = (
    structure,
    metres,
    labels,
    hold,
    flow,
    imitation,
    sc_depth,
    pseudo_depth,
    velocity,
    invariance,
)
TERMS = {name: term for file in _FILES for name, term in file.TERMS.items()}
BUILT_IN_TERMS = tuple(TERMS)
