"""The losses on labels, by the name that `loss.name` gives them."""

from jaxdepth.losses import affine, regression

LOSSES: dict[str, regression.RegressionLoss] = {**regression.TWELVE, "ssi": affine.ssi}
