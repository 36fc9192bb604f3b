"""A small ray caster. It draws textured boxes on a ground plane, and knows their exact depth."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int, UInt8

from jaxdepth.formats.sizes import Size

CAMERA_HEIGHT = 1.5
_NOISE = np.random.default_rng(0).uniform(-1, 1, (64, 64)).astype(np.float32)
_TEXTURE_CELLS = (2.4, 0.8, 0.3, 0.12)  # the sizes of its details, in metres
_FACE_SHADES = np.array([0.75, 1.0, 0.95])  # of faces that look along x, y and z


@dataclasses.dataclass(frozen=True)
class Scene:
    """Boxes that enclose every ray. The axes are a level camera's: x right, y down, z forward."""

    corners: Float[np.ndarray, "n 2 3"]  # the least and the greatest corner of each box
    colours: Float[np.ndarray, "n 3"]


def random_street(rng: np.random.Generator) -> Scene:
    """Return a road between two walls, with crates on it and a wall at its end."""
    floor = CAMERA_HEIGHT
    left = -rng.uniform(3, 10)
    right = rng.uniform(3, 10)
    end = rng.uniform(25, 45)
    boxes = [
        [(-99, floor, -9), (99, 99, 99)],
        [(-99, -99, -9), (left, 99, 99)],
        [(right, -99, -9), (99, 99, 99)],
        [(-99, -99, end), (99, 99, 99)],
    ]
    for _ in range(rng.integers(3, 7)):
        x = rng.uniform(left, right)
        z = rng.uniform(5, 20)
        width, height, length = rng.uniform((1, 1, 1), (2.5, 3.5, 3))
        boxes.append([(x - width / 2, floor - height, z), (x + width / 2, floor, z + length)])
    colours = rng.uniform(0.25, 0.85, (len(boxes), 3))
    colours[0] = rng.uniform(0.35, 0.55)  # the road is grey
    return Scene(np.array(boxes, np.float32), colours.astype(np.float32))


def render(
    scene: Scene,
    camera: Float[np.ndarray, "3 3"],
    world_from_camera: Float[np.ndarray, "4 4"],
    size: Size,
) -> tuple[UInt8[np.ndarray, "h w 3"], Float[np.ndarray, "h w"]]:
    """Return the image and the depth that a camera sees."""
    rows, columns = np.indices(size)
    pixels = np.stack([columns, rows, np.ones(size)])
    rays = np.tensordot(world_from_camera[:3, :3] @ np.linalg.inv(camera), pixels, 1)
    rays = np.where(rays == 0, 1e-9, rays).astype(np.float32)
    origin = world_from_camera[:3, 3].astype(np.float32)
    depth, box, face = _cast(scene, origin, rays)

    x, y, z = origin[:, None, None] + rays * depth
    u = np.where(face == 0, z, x) + 7 * box  # each box has its own part of the texture
    v = np.where(face == 1, z, y)
    # Detail that a pixel cannot resolve fades out, or it would flicker between frames.
    slant = np.abs(np.take_along_axis(rays, face[None], 0)[0])
    footprint = depth / (camera[0, 0] * np.maximum(slant, 0.05))
    texture = sum(
        0.35 * _noise(u / cell, v / cell) * np.clip(1.5 - footprint / cell, 0, 1)
        for cell in _TEXTURE_CELLS
    )
    shade = _FACE_SHADES[face] * (1 + texture)
    image = np.clip(scene.colours[box] * shade[..., None], 0, 1)
    return np.round(255 * image).astype(np.uint8), depth


def _cast(
    scene: Scene, origin: Float[np.ndarray, "3"], rays: Float[np.ndarray, "3 h w"]
) -> tuple[Float[np.ndarray, "h w"], Int[np.ndarray, "h w"], Int[np.ndarray, "h w"]]:
    """Return where each ray first hits: the depth, the box, and the axis that its face looks along.

    A ray has z = 1 in the camera's frame, so the distance along it is the depth.
    """
    depth = np.full(rays.shape[1:], np.inf, np.float32)
    box = np.zeros(depth.shape, int)
    face = np.zeros(depth.shape, int)
    for index, corners in enumerate(scene.corners):
        to_least, to_greatest = (corners - origin)[..., None, None] / rays
        entries = np.minimum(to_least, to_greatest)  # into the slab of each axis
        entry = entries.max(0)
        leaving = np.maximum(to_least, to_greatest).min(0)
        hit = (entry > 0) & (entry < leaving) & (entry < depth)
        depth[hit] = entry[hit]
        box[hit] = index
        face[hit] = entries[:, hit].argmax(0)
    return depth, box, face


def _noise(u: Float[np.ndarray, "h w"], v: Float[np.ndarray, "h w"]) -> Float[np.ndarray, "h w"]:
    """Sample a repeating table of random values bilinearly."""
    down = u - np.floor(u)
    across = v - np.floor(v)
    row = np.floor(u).astype(int) % 64
    column = np.floor(v).astype(int) % 64
    next_row = row - 63  # a negative index wraps around
    next_column = column - 63
    upper = _NOISE[row, column] * (1 - across) + _NOISE[row, next_column] * across
    lower = _NOISE[next_row, column] * (1 - across) + _NOISE[next_row, next_column] * across
    return upper * (1 - down) + lower * down
