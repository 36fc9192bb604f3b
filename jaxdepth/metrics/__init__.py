"""Scores as pure functions, one value for each image."""

from jaxdepth.metrics.depth import align_affine, depth_metrics, median_scale

__all__ = ["align_affine", "depth_metrics", "median_scale"]
