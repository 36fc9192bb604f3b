"""Opening a stored model."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxdepth.config.schema import network_settings
from jaxdepth.models.arrays import Skeleton, arrays_of, check_shapes
from jaxdepth.models.depth import DepthNetwork
from jaxdepth.prediction.model import Model
from jaxdepth.storage.models import find_model, model_record, read_depth
from jaxdepth.system import cluster


def load(model: str | Path) -> Model:
    """Opens a work folder (its newest checkpoint), a checkpoint or a file. It downloads nothing."""
    path = find_model(model)
    network = _abstract_network(record := model_record(path))
    check_shapes(arrays := read_depth(path), arrays_of(network), str(path))
    return Model(Skeleton.of(network), arrays, record)


def load_from_leader(checkpoint: Path, record: dict[str, Any]) -> Model:
    """`load`, in every process, of a checkpoint that only the leading one may have."""
    network = _abstract_network(record)
    blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), arrays_of(network))
    arrays = cluster.together(lambda: read_depth(checkpoint) if cluster.leads() else blank)
    return Model(Skeleton.of(network), cluster.from_leader(arrays), record)


def _abstract_network(record: dict[str, Any]) -> DepthNetwork:
    settings = network_settings(record["settings"]).without_download()
    return nnx.eval_shape(lambda: DepthNetwork(settings, nnx.Rngs(0)))
