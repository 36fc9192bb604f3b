"""Every term, by its key under `loss.`. Networks are built in this order, which seeds depend on."""

from jaxdepth.objectives import structure
from jaxdepth.objectives.terms import labels, metres

TERMS = {**structure.TERMS, "tracks": metres.TRACKS, "metres": metres.METRES, "labels": labels.TERM}
BUILT_IN_TERMS = tuple(TERMS)
