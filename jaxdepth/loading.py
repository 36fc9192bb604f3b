"""Opening a trained model."""

from pathlib import Path

from flax import nnx
from ml_collections import ConfigDict

from jaxdepth.evaluation.predictor import Predictor
from jaxdepth.models.arrays import Skeleton, arrays_of
from jaxdepth.models.depth import DepthNetwork
from jaxdepth.training.checkpoints import checkpoint_record, find_checkpoint, read_item


def load(model: str | Path) -> Predictor:
    """Opens a work folder (its newest checkpoint) or one checkpoint. It downloads nothing."""
    checkpoint = find_checkpoint(Path(model).expanduser())
    record = checkpoint_record(checkpoint)
    config = ConfigDict(record["settings"])
    network = nnx.eval_shape(lambda: DepthNetwork(config, nnx.Rngs(0), pretrained=False))
    arrays = read_item(checkpoint, "model", arrays_of(network))
    size = (config.height, config.width)
    return Predictor(Skeleton.of(network), arrays, size, metric=record["metric"])
