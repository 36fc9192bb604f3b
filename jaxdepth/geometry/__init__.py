"""Pinhole cameras, rigid motion and view synthesis. Conventions: docs/conventions.md."""

from jaxdepth.geometry.camera import back_project, flip_camera, project
from jaxdepth.geometry.motion import invert_transform, rigid_transform, transform_points
from jaxdepth.geometry.synthesis import reproject, sample_bilinear, warp

__all__ = [
    "back_project",
    "flip_camera",
    "invert_transform",
    "project",
    "reproject",
    "rigid_transform",
    "sample_bilinear",
    "transform_points",
    "warp",
]
