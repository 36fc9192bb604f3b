"""Ours, for bad weather: `robust` on DINOv2-base, whose adapters recover much more."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    return jaxdepth.recipe("robust", ["encoder.name=dinov2_base"])
