"""Draw a scene and the camera's path from above."""

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw
from scipy import ndimage

from jaxdepth.formats.poses import Poses

_SIDE = 900  # pixels, with the margins
_MARGIN = 20
_PATH_COLOUR = "#d4145a"


def top_view(
    points: Float[np.ndarray, "n 3"], colours: UInt8[np.ndarray, "n 3"], poses: Poses, voxel: float
) -> tuple[UInt8[np.ndarray, "h w 3"], float]:
    """Return the picture, and its width in the scene's unit. A dot marks the start of the path.

    What lies above the camera is left out, so that a ceiling hides nothing.
    """
    axes = _map_axes(poses)
    path = poses[:, :3, 3] @ axes
    points = points @ axes
    below = points[:, 2] > path[:, 2].min()
    points = points[below]

    shown = path[:, :2]
    if len(points):
        shown = np.vstack([shown, np.percentile(points[:, :2], (0.2, 99.8), axis=0)])
    extent = np.ptp(shown, axis=0)
    pixel = max(extent.max(), voxel) / (_SIDE - 2 * _MARGIN)
    corner = shown.min(axis=0) - _MARGIN * pixel
    width, height = (extent / pixel).astype(int) + 2 * _MARGIN + 1

    lowest_first = np.argsort(-points[:, 2])
    picture = _draw_points(
        (points[lowest_first, :2] - corner) / pixel,
        colours[below][lowest_first],
        (height, width),
        dot_size=max(round(1.2 * voxel / pixel), 1),
    )
    _draw_path(picture, (path[:, :2] - corner) / pixel)
    return np.asarray(picture), float(width * pixel)


def _draw_points(
    positions: Float[np.ndarray, "n 2"],
    colours: UInt8[np.ndarray, "n 3"],
    size: tuple[int, int],
    dot_size: int,
) -> Image.Image:
    """Draw square dots on white. A later dot covers an earlier one."""
    columns, rows = positions.astype(int).T
    inside = np.flatnonzero((rows >= 0) & (rows < size[0]) & (columns >= 0) & (columns < size[1]))
    indices = np.zeros(size, int)
    indices[rows[inside], columns[inside]] = 1 + inside
    palette = np.vstack([np.full((1, 3), 255, np.uint8), colours])
    return Image.fromarray(palette[ndimage.maximum_filter(indices, dot_size)])


def _draw_path(picture: Image.Image, positions: Float[np.ndarray, "n 2"]) -> None:
    line = [tuple(position) for position in positions]
    pen = ImageDraw.Draw(picture)
    pen.line(line, "white", width=7, joint="curve")
    pen.line(line, _PATH_COLOUR, width=3, joint="curve")
    pen.circle(line[0], radius=7, fill=_PATH_COLOUR, outline="white", width=2)


def _map_axes(poses: Poses) -> Float[np.ndarray, "3 3"]:
    """Return three directions as columns: the picture's right, the picture's down, and gravity."""
    gravity = _gravity(poses)
    first_right = poses[0, :3, 0]
    right = first_right - gravity * (first_right @ gravity)
    if np.linalg.norm(right) > 0.1:
        right /= np.linalg.norm(right)
    else:  # the first camera lies on its side
        right = np.cross(gravity, poses[0, :3, 2])
    return np.stack([right, np.cross(gravity, right), gravity], axis=1)


def _gravity(poses: Poses) -> Float[np.ndarray, "3"]:
    """Estimate which way is down.

    Cameras tilt more than they roll, so their x axes lie in the level plane. If the camera never
    turns, those do not span it, and the mean y axis decides.
    """
    x_axes = poses[:, :3, 0]
    mean_y_axis = poses[:, :3, 1].mean(axis=0)
    scatter = x_axes.T @ x_axes / len(x_axes) - 0.01 * np.outer(mean_y_axis, mean_y_axis)
    normal = np.linalg.eigh(scatter).eigenvectors[:, 0]
    return normal if normal @ mean_y_axis > 0 else -normal
