"""Monocular depth estimation in JAX. Names load on first use, so the import itself is instant."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxdepth.runtime.errors import InputError

if TYPE_CHECKING:
    from jaxdepth import extend, geometry, losses, metrics
    from jaxdepth.data.specs import examples
    from jaxdepth.evaluation.scoring import evaluate
    from jaxdepth.inference.loading import load
    from jaxdepth.inference.model import Model
    from jaxdepth.inference.reconstruction.scene import reconstruct
    from jaxdepth.training.config.recipes import recipe
    from jaxdepth.training.experiment import build, experiment
    from jaxdepth.training.train import train

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Model",
    "build",
    "evaluate",
    "examples",
    "experiment",
    "extend",
    "geometry",
    "load",
    "losses",
    "metrics",
    "recipe",
    "reconstruct",
    "train",
]

_MODULES = {
    "Model": "inference.model",
    "build": "training.experiment",
    "evaluate": "evaluation.scoring",
    "examples": "data.specs",
    "experiment": "training.experiment",
    "load": "inference.loading",
    "recipe": "training.config.recipes",
    "reconstruct": "inference.reconstruction.scene",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(importlib.import_module(f"jaxdepth.{_MODULES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"jaxdepth.{name}")
    raise AttributeError(f"module 'jaxdepth' has no attribute {name!r}")
