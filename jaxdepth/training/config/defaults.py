"""Giving a recipe the keys that it lacks, from the dataclass of the part that owns each.

Stored runs and users' recipes are older than some keys, so a default must leave a run as it was.
"""

import copy
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxdepth.data.examples import DataSettings
from jaxdepth.methods.registry import BUILT_IN_TERMS
from jaxdepth.methods.settings import (
    AugmentSettings,
    FlowSettings,
    NoiseSettings,
    TeacherSettings,
    ViewSynthesisSettings,
)
from jaxdepth.methods.terms import hold
from jaxdepth.models.auxiliary.pose import PoseSettings
from jaxdepth.models.decoders.registry import DECODERS
from jaxdepth.models.encoders.registry import EncoderSettings
from jaxdepth.runtime.settings import defaults
from jaxdepth.training.config.losses import CONSTANTS
from jaxdepth.training.config.training import OptimizerSettings, RunSettings

GROUPS: dict[str, type] = {
    "optimizer": OptimizerSettings,
    "encoder": EncoderSettings,
    "pose": PoseSettings,
    "teacher": TeacherSettings,
    "view_synthesis": ViewSynthesisSettings,
    "flow": FlowSettings,
    "noise": NoiseSettings,
    "augment": AugmentSettings,
    "data": DataSettings,
}
# What `objective` chooses: the weights of a recipe that does not state them.
_WEIGHTS = {
    "view_synthesis": {"photometric": 1.0, "smoothness": 1.0},
    "regression": {"labels": 1.0},
}


def completed(config: ConfigDict | Mapping[str, Any]) -> ConfigDict:
    """A locked copy that has every key, and of the decoders' keys, only its own decoder's."""
    config = ConfigDict(copy.deepcopy(config)).unlock()
    _fill(config, defaults(RunSettings))
    weights = dict.fromkeys(BUILT_IN_TERMS, 0.0) | _WEIGHTS.get(config.objective, {})
    # The holding terms follow the starting model unless they are set.
    loss = weights | {"name": "l1"} | {k: placeholder(float) for k in (*CONSTANTS, *hold.TERMS)}
    groups: dict[str, Any] = {name: defaults(kind) for name, kind in GROUPS.items()}
    groups.update(loss=loss, decoder={"name": "monodepth2"})
    for name, values in groups.items():
        _fill(config, {name: {}})
        _fill(config[name], values)
    if config.decoder.name in DECODERS:
        own = defaults(DECODERS[config.decoder.name].settings)
        others = {key for kind in DECODERS.values() for key in defaults(kind.settings)}
        for key in (others - own.keys()) & set(config.decoder):
            del config.decoder[key]
        _fill(config.decoder, own)
    return config.lock()


def _fill(group: ConfigDict, values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        if key not in group:
            group[key] = value
