"""Many depth maps as one cloud, with a point for each voxel, or as one mesh."""

import collections
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from jaxdepth.inference.point_cloud import cloud_of, write_ply
from jaxdepth.runtime.errors import InputError

_AGREE, _WITNESSES = 0.04, 10  # a share of depth, and the keyframes before one that vote on it
_BITS = 21  # of a voxel's place along each axis


class Shot(NamedTuple):
    image: UInt8[np.ndarray, "h w 3"]
    depth: Float[np.ndarray, "h w"]  # 0 where it is not to be used
    camera: Float[np.ndarray, "3 3"]
    world_from_camera: Float[np.ndarray, "4 4"]


class Cloud:
    """A point counts if two more keyframes have seen a surface there than have seen through it."""

    def __init__(self, voxel: float) -> None:
        self.voxel, self._recent = voxel, collections.deque[Shot](maxlen=_WITNESSES)
        self._parts: list[tuple[np.ndarray, np.ndarray]] = []  # voxels, and their sums
        self._origin: np.ndarray | None = None

    def add(self, shot: Shot) -> Float[np.ndarray, "h w"]:
        """Returns the depth that was confirmed."""
        local, colours = cloud_of(*shot[:3])
        pose = shot.world_from_camera
        points = local @ pose[:3, :3].T + pose[:3, 3]
        witnesses = list(self._recent)[:-1] or self._recent  # the nearest makes the same errors
        votes = sum((_vote(points, other) for other in witnesses), np.zeros(len(points)))
        confirmed = votes >= (2 if len(witnesses) > 2 else 1)
        self._recent.append(shot)
        if self._origin is None:
            self._origin = pose[:3, 3]
        cells = np.floor((points - self._origin) / self.voxel).astype(np.int64) + 2 ** (_BITS - 1)
        confirmed &= np.all((cells >= 0) & (cells < 2**_BITS), axis=1)
        sums = np.column_stack([points, colours, np.ones(len(points))])[confirmed]
        self._parts.append(_merged([(cells[confirmed] @ 2 ** (_BITS * np.arange(3)), sums)]))
        # Merging only when the new parts outweigh the old keeps the time near linear.
        if sum(len(part[0]) for part in self._parts) > 2 * len(self._parts[0][0]):
            self._parts = [_merged(self._parts)]
        kept = np.zeros(shot.depth.shape, np.float32)
        kept[shot.depth > 0] = local[:, 2] * confirmed
        return kept

    def points(self) -> tuple[Float[np.ndarray, "n 3"], UInt8[np.ndarray, "n 3"]]:
        sums = _merged(self._parts)[1] if self._parts else np.zeros((0, 7))
        return sums[:, :3] / sums[:, 6:], (sums[:, 3:6] / sums[:, 6:]).round().astype(np.uint8)

    def write(self, file: Path) -> None:
        write_ply(file, *self.points())


class Mesh(Cloud):
    """Open3D's truncated signed distance field of the confirmed depth."""

    def __init__(self, voxel: float) -> None:
        super().__init__(voxel)
        # Its older ScalableTSDFVolume stays empty in version 0.20.
        kinds, self._is_empty = (open3d().core.float32,) * 3, True
        self._grid = open3d().t.geometry.VoxelBlockGrid(
            ("tsdf", "weight", "color"), kinds, (1, 1, 3), voxel, 8, 4096
        )

    def add(self, shot: Shot) -> Float[np.ndarray, "h w"]:
        library, depth = open3d(), super().add(shot)
        if not depth[::4, ::4].any():  # it looks for its blocks at that stride, and must find one
            return depth
        maps = [
            library.t.geometry.Image(x) for x in (depth[..., None], shot.image / np.float32(255))
        ]
        matrices = (shot.camera, np.linalg.inv(shot.world_from_camera))
        view = [library.core.Tensor(each.astype(float)) for each in matrices]
        limits = {
            "depth_scale": 1.0,
            "depth_max": 2 * float(depth.max()),
            "trunc_voxel_multiplier": 4.0,
        }
        blocks = self._grid.compute_unique_block_coordinates(maps[0], *view, **limits)
        self._grid.integrate(blocks, *maps, *view, **limits)
        self._is_empty = False
        return depth

    def write(self, file: Path) -> None:
        if self._is_empty:
            return super().write(file)
        mesh = self._grid.extract_triangle_mesh(weight_threshold=0.5)
        colours = (255 * mesh.vertex.colors.numpy()).round().astype(np.uint8)
        write_ply(file, mesh.vertex.positions.numpy(), colours, mesh.triangle.indices.numpy())


def open3d() -> Any:
    try:
        import open3d
    except ImportError as error:
        raise InputError(
            f'--mesh needs the `mesh` extra ({error}). In your clone, run: pip install ".[mesh]"'
        ) from error
    return open3d


def _vote(points: Float[np.ndarray, "n 3"], shot: Shot) -> np.ndarray:
    """1 where it sees a surface at the point, -1 where it sees one well behind, and else 0."""
    pose = shot.world_from_camera
    x, y, z = ((points - pose[:3, 3]) @ pose[:3, :3] @ shot.camera.T).T
    columns, rows = (
        np.round(np.clip(v / np.maximum(z, 1e-9), -1, 1e6)).astype(int) for v in (x, y)
    )
    inside = (
        (rows >= 0) & (rows < len(shot.depth)) & (columns >= 0) & (columns < shot.depth.shape[1])
    )
    behind = shot.depth[rows * inside, columns * inside] - z
    agrees, sees_through = np.abs(behind) < _AGREE * z, behind > 2 * _AGREE * z
    return (inside & (z > 0)) * (agrees.astype(int) - sees_through)


def _merged(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    voxels, sums = (np.concatenate(each) for each in zip(*parts, strict=True))
    voxels, places = np.unique(voxels, return_inverse=True)
    return voxels, np.stack([np.bincount(places, column, len(voxels)) for column in sums.T], axis=1)
