"""The methods, by the name that the `objective` key gives them."""

from jaxdepth.objectives import regression, structure

METHODS = {"view_synthesis": structure.METHOD, "regression": regression.METHOD}
