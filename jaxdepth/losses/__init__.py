"""Losses as pure functions.

The regression losses, and those whose names end in `_loss`, return one value for each image.
"""

from jaxdepth.losses.affine import gradient_matching, ssi
from jaxdepth.losses.graph import distillation_loss, feature_graph, propagate
from jaxdepth.losses.photometric import photometric_error, reprojection_loss, ssim
from jaxdepth.losses.regression import (
    barron,
    berhu,
    fosl_l1,
    huber,
    l1,
    l2,
    osl_l1,
    osl_l2,
    ruber,
    scaled_si,
    trimmed,
    weighted_l2,
)
from jaxdepth.losses.retinex import illumination_loss, orthogonality_loss, reconstruction_loss
from jaxdepth.losses.smoothness import smoothness_loss

__all__ = [
    "barron",
    "berhu",
    "distillation_loss",
    "feature_graph",
    "fosl_l1",
    "gradient_matching",
    "huber",
    "illumination_loss",
    "l1",
    "l2",
    "orthogonality_loss",
    "osl_l1",
    "osl_l2",
    "photometric_error",
    "propagate",
    "reconstruction_loss",
    "reprojection_loss",
    "ruber",
    "scaled_si",
    "smoothness_loss",
    "ssi",
    "ssim",
    "trimmed",
    "weighted_l2",
]
