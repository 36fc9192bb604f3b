"""Opening a stored model."""

from pathlib import Path
from typing import Literal

import jax
import numpy as np

from jaxdepth.inference.model import Model
from jaxdepth.models.arrays import Arrays, Skeleton, arrays_of, check_shapes
from jaxdepth.models.network import abstract_network
from jaxdepth.models.spec import ModelSpec
from jaxdepth.runtime import cluster
from jaxdepth.runtime.settings import check
from jaxdepth.storage.models import find_model, model_record, model_spec, read_depth

Precision = Literal["float32", "bfloat16", "auto"]


def load(model: str | Path, *, dtype: Precision = "float32") -> Model:
    """Open a stored model.

    Args:
        model: a work folder, a checkpoint, a model file, or a published model such as Depth
            Anything, by its folder or its name on the hub.
        dtype: the network's precision in `predict` and in scoring. "auto" takes bfloat16 where that
            is faster.

    Returns:
        The model. For a work folder, it has the weights of the newest checkpoint.

    Example:
        >>> depth = jaxdepth.load("runs/nyu").predict("photo.jpg")
    """
    check("dtype", dtype, Precision)
    path = find_model(model)
    return assemble(model_spec(path), read_depth(path), str(path), dtype)


def assemble(spec: ModelSpec, arrays: Arrays, source: str, dtype: str = "float32") -> Model:
    """Make a model from its spec and its arrays. `source` names them if they do not fit."""
    network = abstract_network(spec.network)
    check_shapes(arrays, arrays_of(network), source)
    return Model(Skeleton.of(network), arrays, spec, dtype)


def load_from_leader(checkpoint: Path) -> Model:
    """Open a checkpoint in every process of a cluster. Only the leader needs to have its files."""
    record = cluster.on_leader(lambda: model_record(checkpoint))
    spec = ModelSpec.from_json(record)
    network = abstract_network(spec.network)

    def read_arrays() -> Arrays:
        if cluster.leads():
            return read_depth(checkpoint)
        return jax.tree.map(lambda array: np.zeros(array.shape, array.dtype), arrays_of(network))

    return Model(Skeleton.of(network), cluster.from_leader(cluster.together(read_arrays)), spec)
