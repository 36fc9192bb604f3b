"""Opening a stored model."""

from pathlib import Path
from typing import Any, Literal, get_type_hints

import jax
import numpy as np
from flax import nnx

from jaxdepth.inference.model import Model
from jaxdepth.models.arrays import Arrays, Skeleton, arrays_of, check_shapes
from jaxdepth.models.depth import DepthNetwork
from jaxdepth.runtime import cluster
from jaxdepth.runtime.settings import check
from jaxdepth.storage.models import find_model, model_record, read_depth
from jaxdepth.training.config.schema import network_settings


def load(model: str | Path, *, dtype: Literal["float32", "bfloat16", "auto"] = "float32") -> Model:
    """Opens a work folder, a checkpoint, a file, or Depth Anything by its folder or its hub name.

    `dtype` is the precision of `predict` and of scoring.
    """
    check("dtype", dtype, get_type_hints(load)["dtype"])
    path = find_model(model)
    return assemble(model_record(path), read_depth(path), str(path), dtype)


def assemble(record: dict[str, Any], arrays: Arrays, source: str, dtype: str = "float32") -> Model:
    network = _abstract_network(record)
    check_shapes(arrays, arrays_of(network), source)
    return Model(Skeleton.of(network), arrays, record, dtype)


def load_from_leader(checkpoint: Path, record: dict[str, Any]) -> Model:
    """`load`, in every process, of a checkpoint that only the leading one may have."""
    network = _abstract_network(record)
    blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), arrays_of(network))
    arrays = cluster.together(lambda: read_depth(checkpoint) if cluster.leads() else blank)
    return Model(Skeleton.of(network), cluster.from_leader(arrays), record)


def _abstract_network(record: dict[str, Any]) -> DepthNetwork:
    settings = network_settings(record["settings"]).without_download()
    return nnx.eval_shape(lambda: DepthNetwork(settings, nnx.Rngs(0)))
