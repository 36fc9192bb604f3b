"""Opening a trained model."""

from pathlib import Path

from flax import nnx
from ml_collections import ConfigDict

from jaxdepth.evaluation.predictor import Predictor
from jaxdepth.models.arrays import Skeleton, arrays_of
from jaxdepth.models.depth import DepthNetwork
from jaxdepth.stored import find_model, model_record, read_depth


def load(model: str | Path) -> Predictor:
    """Opens a work folder (its newest checkpoint), a checkpoint or a file. It downloads nothing."""
    path = find_model(model)
    record = model_record(path)
    config = ConfigDict(record["settings"])
    network = nnx.eval_shape(lambda: DepthNetwork(config, nnx.Rngs(0), pretrained=False))
    return Predictor(
        Skeleton.of(network),
        read_depth(path, arrays_of(network)),
        (config.height, config.width),
        metric=record["metric"],
        seen=record.get("seen_corruptions", ()),
    )
