"""SC-Depth V1 (Bian et al., IJCV 2021): neighbouring frames must agree on their depth."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    config = jaxdepth.recipe("monodepth2")
    config.steps = 100_000
    config.batch_size = 4
    config.height = 256
    config.width = 832
    config.optimizer.schedule = "constant"
    config.decoder.update(bilinear=True, scales=1, min_depth=1 / 10.01, initial_depth=1 / 5.01)
    config.pose.network = "sc_depth"
    config.loss.update(photometric=0.0, smoothness=0.0)
    config.loss.update(two_way_photometric=1.0, depth_consistency=0.1, depth_smoothness=0.1)
    config.augment.update(jitter=0.0, zoom=0.15)
    return config
