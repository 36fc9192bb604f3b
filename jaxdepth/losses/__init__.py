"""Loss terms as pure functions. Names ending in `_loss` return one value for each image."""

from jaxdepth.losses.graph import distillation_loss, feature_graph, propagate
from jaxdepth.losses.photometric import photometric_error, reprojection_loss, ssim
from jaxdepth.losses.retinex import illumination_loss, orthogonality_loss, reconstruction_loss
from jaxdepth.losses.smoothness import smoothness_loss

__all__ = [
    "distillation_loss",
    "feature_graph",
    "illumination_loss",
    "orthogonality_loss",
    "photometric_error",
    "propagate",
    "reconstruction_loss",
    "reprojection_loss",
    "smoothness_loss",
    "ssim",
]
