"""PackNet-SfM (Guizilini et al., CVPR 2020): 3D packing, and metres from the car's own motion."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    config = jaxdepth.recipe("monodepth2", ["decoder.name=packnet"])
    config.steps = 995_250  # 100 passes over Eigen-Zhou
    config.batch_size = 4
    config.learning_rate = 2e-4
    config.optimizer.schedule = "half"
    config.encoder.update(name="packnet", weights="random")
    config.pose.network = "packnet"
    config.loss.velocity = 0.1
    config.augment.jitter = 1.0
    return config
