"""The files of a reconstruction."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from jaxdepth.data.sources.video.recording import Recording
from jaxdepth.formats.manifest import Manifest
from jaxdepth.inference.reconstruction.fusion import FusedCloud
from jaxdepth.inference.reconstruction.top_view import top_view
from jaxdepth.runtime.writing import check_output_folder
from jaxdepth.sfm.odometry import Piece
from jaxdepth.sfm.travel import step_lengths
from jaxdepth.storage.scenes import PICTURE, SUMMARY

_OUTPUT_NAME = re.compile(
    r"trajectory(-\d+)?\.txt|scene(-\d+)?\.ply|top\.png|reconstruction\.json|depth/\d{6,}\.npy"
)


class OutputFolder:
    """The folder that a reconstruction is written to. Making one writes nothing.

    Unless `overwrite` is true, it refuses a folder in which a user's file has an output's name.
    """

    def __init__(self, folder: Path, overwrite: bool) -> None:
        check_output_folder(folder)
        self.folder = folder
        self._manifest = Manifest(folder)
        self._leftovers = {
            file
            for file in (*folder.glob("*"), *folder.glob("depth/*"))
            if _OUTPUT_NAME.fullmatch(file.relative_to(folder).as_posix())
        }
        if not overwrite:
            self._manifest.protect(sorted(self._leftovers))

    def write_depth(self, number: int, depth: Float[np.ndarray, "h w"]) -> None:
        """Write the depth of the frame of this number."""
        self._manifest.save_npy(self._claim(f"depth/{number:06d}.npy"), depth)

    def write_piece(
        self, rank: int, piece: Piece, scene: FusedCloud, recording: Recording
    ) -> dict[str, Any]:
        """Write a piece's trajectory and scene, and return its entry in the summary.

        The piece of rank 0 has the plain names, and the view from above.
        """
        suffix = f"-{rank + 1}" if rank else ""
        trajectory_file = self._claim(f"trajectory{suffix}.txt")
        scene_file = self._claim(f"scene{suffix}.ply")
        poses = np.linalg.inv(piece.camera_from_world)
        positions = poses[:, :3, 3]
        quaternions = Rotation.from_matrix(poses[:, :3, :3]).as_quat()
        rows = np.column_stack([_time_stamps(recording, piece.numbers), positions, quaternions])
        with self._manifest.writing(trajectory_file) as draft, draft.open("wb") as stream:
            np.savetxt(stream, rows, "%.6f", header="time x y z qx qy qz qw")
        scene.write(scene_file)
        self._manifest.record(scene_file)

        points, colours = scene.points()
        entry = {
            "trajectory": trajectory_file.name,
            "scene": scene_file.name,
            "first_frame": piece.numbers[0],
            "last_frame": piece.numbers[-1],
            "frames": len(piece.numbers),
            "path_length": float(step_lengths(positions).sum()),
            "points": len(points),
        }
        if rank == 0:
            picture, entry["top_view_width"] = top_view(points, colours, poses, scene.voxel)
            self._manifest.save_png(self._claim(PICTURE), picture)
        return entry

    def finish(self, summary: Mapping[str, Any]) -> None:
        """Write the summary, and delete earlier outputs that would pass for a part of this one."""
        self._manifest.save_json(self._claim(SUMMARY), summary)
        for file in self._leftovers:
            if self._manifest.owns(file):
                file.unlink()

    def _claim(self, name: str) -> Path:
        """Return the path of an output, and note that it belongs to this reconstruction."""
        file = self.folder / name
        self._leftovers.discard(file)
        return file


def _time_stamps(recording: Recording, numbers: list[int]) -> Float[np.ndarray, " n"]:
    """Return the frames' times, on the recording's clock if it has one, or else their numbers."""
    stamps = recording.clip.stamps()
    times = (stamps if len(stamps) else recording.times)[numbers]
    return np.where(np.isnan(times), numbers, times)
