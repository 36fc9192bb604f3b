"""Fine-tuning a trained model on other data, at a tenth of its recipe's rate.

python examples/fine_tune.py runs/kitti kitti:/data/my-drives runs/tuned fast steps=100
"""

import sys

import jaxdepth

model, data, workdir, recipe, *overrides = sys.argv[1:]
config = jaxdepth.recipe(recipe, overrides)
config.start_from = model
config.learning_rate /= 10
jaxdepth.train(config, data, workdir)
