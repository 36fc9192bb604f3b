"""A small ray caster: textured boxes on a ground plane, with exact depth."""

import dataclasses

import numpy as np
from jaxtyping import Float, UInt8

from jaxdepth.formats.sizes import Size

CAMERA_HEIGHT = 1.5
_NOISE = np.random.default_rng(0).uniform(-1, 1, (64, 64)).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Scene:
    """Boxes that enclose every ray. Axes are a level camera's: x right, y down, z forward."""

    corners: Float[np.ndarray, "n 2 3"]  # the least and the greatest corner of each box
    colours: Float[np.ndarray, "n 3"]


def random_street(rng: np.random.Generator) -> Scene:
    """A road between two walls, with crates on it and a wall at its end."""
    floor, left, right, end = (
        CAMERA_HEIGHT,
        -rng.uniform(3, 10),
        rng.uniform(3, 10),
        rng.uniform(25, 45),
    )
    boxes = [
        [(-99, floor, -9), (99, 99, 99)],
        [(-99, -99, -9), (left, 99, 99)],
        [(right, -99, -9), (99, 99, 99)],
        [(-99, -99, end), (99, 99, 99)],
    ]
    for _ in range(rng.integers(3, 7)):
        x, z = rng.uniform(left, right), rng.uniform(5, 20)
        width, height, length = rng.uniform((1, 1, 1), (2.5, 3.5, 3))
        boxes.append([(x - width / 2, floor - height, z), (x + width / 2, floor, z + length)])
    colours = rng.uniform(0.25, 0.85, (len(boxes), 3))
    colours[0] = rng.uniform(0.35, 0.55)
    return Scene(np.array(boxes, np.float32), colours.astype(np.float32))


def _noise(u: Float[np.ndarray, "h w"], v: Float[np.ndarray, "h w"]) -> Float[np.ndarray, "h w"]:
    i, j = np.floor(u), np.floor(v)
    s, t, a, b = u - i, v - j, i.astype(int) % 64, j.astype(int) % 64
    near = _NOISE[a, b] * (1 - t) + _NOISE[a, b - 63] * t
    far = _NOISE[a - 63, b] * (1 - t) + _NOISE[a - 63, b - 63] * t
    return near * (1 - s) + far * s


def render(
    scene: Scene,
    camera: Float[np.ndarray, "3 3"],
    world_from_camera: Float[np.ndarray, "4 4"],
    size: Size,
) -> tuple[UInt8[np.ndarray, "h w 3"], Float[np.ndarray, "h w"]]:
    """The image and the depth that a camera sees."""
    rows, columns = np.indices(size)
    pixels = np.stack([columns, rows, np.ones(size)])
    rays = np.tensordot(world_from_camera[:3, :3] @ np.linalg.inv(camera), pixels, 1)
    rays = np.where(rays == 0, 1e-9, rays).astype(np.float32)
    origin = world_from_camera[:3, 3].astype(np.float32)

    # A ray has z = 1 in the camera's frame, so the distance along it is the depth.
    depth = np.full(size, np.inf, np.float32)
    box, face = np.zeros(size, int), np.zeros(size, int)
    for index, corners in enumerate(scene.corners):
        first, second = (corners - origin)[..., None, None] / rays
        entries = np.minimum(first, second)
        entry = entries.max(0)
        hit = (entry > 0) & (entry < np.maximum(first, second).min(0)) & (entry < depth)
        depth[hit], box[hit], face[hit] = entry[hit], index, entries[:, hit].argmax(0)

    x, y, z = origin[:, None, None] + rays * depth
    u, v = np.where(face == 0, z, x) + 7 * box, np.where(face == 1, z, y)
    # Detail that a pixel cannot resolve fades out; it would flicker between frames.
    slant = np.abs(np.take_along_axis(rays, face[None], 0)[0])
    footprint = depth / (camera[0, 0] * np.maximum(slant, 0.05))
    texture = sum(
        0.35 * _noise(u / cell, v / cell) * np.clip(1.5 - footprint / cell, 0, 1)
        for cell in (2.4, 0.8, 0.3, 0.12)
    )
    shade = np.array([0.75, 1.0, 0.95])[face] * (1 + texture)
    image = np.clip(scene.colours[box] * shade[..., None], 0, 1)
    return np.round(255 * image).astype(np.uint8), depth
