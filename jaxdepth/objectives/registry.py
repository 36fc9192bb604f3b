"""Every term, by its key under `loss.`. Networks are built in this order, which seeds depend on."""

from jaxdepth.objectives import structure
from jaxdepth.objectives.terms import hold, labels, metres

TERMS = {**structure.TERMS, **metres.TERMS, **labels.TERMS, **hold.TERMS}
BUILT_IN_TERMS = tuple(TERMS)
