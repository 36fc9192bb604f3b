"""Muon, with an average of the weights and a lower rate for each earlier layer of the encoder.

python examples/muon.py nyu:/data/nyu run steps=500

Stop it with Ctrl-C and run it again: it resumes exactly, with Muon's momentum and the average.
"""

import sys

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    config = jaxdepth.recipe("regression_dinov2")
    config.optimizer.name = "muon"
    config.optimizer.beta = 0.9  # one of Muon's own arguments

    # The average is what validation scores, and what `train` and `load` return.
    config.optimizer.ema = 0.99

    # The encoder's last layer has a tenth of the rate, and each earlier one 0.8 of the next's.
    config.encoder.frozen = False
    config.optimizer.encoder_rate = 0.1
    config.optimizer.layer_decay = 0.8

    # Rules over the weights' names multiply those rates. A factor of 0 freezes the weights.
    config.optimizer.rates = "depth.encoder.*bias:0+depth.decoder.*bias:2"
    return config


if __name__ == "__main__":
    data, workdir, *overrides = sys.argv[1:]
    model = jaxdepth.train(jaxdepth.recipe(__file__, overrides), data, workdir)
    print(f"AbsRel {jaxdepth.evaluate(model, data)['abs_rel']:.4f}")
