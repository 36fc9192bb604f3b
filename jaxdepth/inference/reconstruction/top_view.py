"""A scene and its trajectory, from above."""

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw
from scipy import ndimage

from jaxdepth.formats.poses import Poses

_SIDE = 900  # pixels


def top_view(
    points: Float[np.ndarray, "n 3"], colours: UInt8[np.ndarray, "n 3"], poses: Poses, voxel: float
) -> tuple[UInt8[np.ndarray, "h w 3"], float]:
    """Also returns its width in the scene's unit. The path begins at the dot.

    What lies above the camera is left out, so that a ceiling hides nothing.
    """
    down = _down(poses)
    path = poses[:, :3, 3]
    right = poses[0, :3, 0] - down * (poses[0, :3, 0] @ down)
    right = (
        right / np.linalg.norm(right)
        if np.linalg.norm(right) > 0.1
        else np.cross(down, poses[0, :3, 2])
    )
    axes = np.stack([right, np.cross(down, right), down], axis=1)
    points, path = points @ axes, path @ axes
    below = points[:, 2] > path[:, 2].min()
    points, colours = points[below], colours[below]
    extent = np.percentile(points[:, :2], (0.2, 99.8), axis=0) if len(points) else path[:, :2]
    low, high = (edge(np.vstack([extent, path[:, :2]]), axis=0) for edge in (np.min, np.max))
    step = max(np.max(high - low), voxel) / (_SIDE - 40)
    low, (width, height) = low - 20 * step, ((high - low) / step).astype(int) + 41
    columns, rows = ((points[:, :2] - low) / step).astype(int).T
    inside = np.flatnonzero((columns >= 0) & (columns < width) & (rows >= 0) & (rows < height))
    order = inside[np.argsort(-points[inside, 2])]  # the highest is drawn last
    ranks, size = np.zeros((height, width), int), max(round(1.2 * voxel / step), 1)
    ranks[rows[order], columns[order]] = 1 + np.arange(len(order))
    palette = np.vstack([np.full((1, 3), 255, np.uint8), colours[order]])
    picture = Image.fromarray(palette[ndimage.maximum_filter(ranks, size)])
    line, pen = [tuple(each) for each in (path[:, :2] - low) / step], ImageDraw.Draw(picture)
    for colour, thickness in (("white", 7), ("#d4145a", 3)):
        pen.line(line, colour, thickness, "curve")
    pen.circle(line[0], 7, "#d4145a", "white", 2)
    return np.asarray(picture), float(width * step)


def _down(poses: Poses) -> Float[np.ndarray, "3"]:
    """Cameras tilt more than they roll, so their x axes lie level. Without turns, y must do."""
    mean, across = poses[:, :3, 1].mean(axis=0), poses[:, :3, 0]
    scatter = across.T @ across / len(across) - 0.01 * np.outer(mean, mean)
    down = np.linalg.eigh(scatter)[1][:, 0]
    return down if down @ mean > 0 else -down
