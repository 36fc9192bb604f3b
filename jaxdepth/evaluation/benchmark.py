"""One split of a data set, clean and under corruptions, scored into a JSON-ready result."""

import dataclasses
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from jaxdepth.data.samples import Alignment, Scoring, remarks_of
from jaxdepth.data.sources.kitti.corrupted import KittiC
from jaxdepth.data.sources.rgbd.collection import Collection as RgbdData
from jaxdepth.data.specs import open_dataset
from jaxdepth.evaluation.corruptions.suite import generated, parse_conditions
from jaxdepth.evaluation.corruptions.writing import CLEAN
from jaxdepth.evaluation.disparities import looks_like_depth, read_disparities
from jaxdepth.evaluation.evaluator import Evaluation, PredictVersions, Track, evaluate_versions
from jaxdepth.evaluation.robustness import dee, summarise
from jaxdepth.inference.model import Model
from jaxdepth.runtime.errors import InputError, unknown


class Benchmark:
    """The arguments are `evaluate`'s flags. Opening it checks them, and the files."""

    def __init__(
        self,
        data: str,
        split: str = "test",
        *,
        corruptions: str | None = None,
        severities: str | None = None,
        align: Alignment | None = None,
        max_depth: float | None = None,
    ) -> None:
        self.data, self.split, self._align = data, split, align
        if align not in (None, *get_args(Alignment)):
            raise unknown("alignment", str(align), get_args(Alignment))
        dataset = open_dataset(data)
        stored = dataset if isinstance(dataset, KittiC) else None
        if severities and not (corruptions or stored):
            raise InputError("--severities needs --corruptions: all, or names such as snow,fog.")
        self.conditions = []
        if corruptions or stored:
            self.conditions = parse_conditions(corruptions or "all", severities)
        if stored and not corruptions:
            self.conditions = [each for each in self.conditions if each in stored.conditions]
        self._scoring = dataset.scoring
        if max_depth is not None:
            if not self._scoring.min_depth < max_depth < math.inf:
                raise InputError(
                    f"--max-depth must be a distance above {self._scoring.min_depth} m."
                )
            self._scoring = dataclasses.replace(
                self._scoring, max_depth=max_depth, indoor_max_depth=None
            )
            if isinstance(dataset, RgbdData):  # whose checks of the labels yield to the cap
                dataset.state_cap(self._scoring)
        self.frames = dataset.labelled(split)
        self._notes = remarks_of(dataset).lines()
        self.unsplit = not dataset.has_labels(split) and dataset.has_labels("all")
        self.corrupter = (
            stored.stored(self.frames.names, self.conditions)
            if stored
            else generated(self.conditions)
        )

    def scoring(self, kind: str) -> Scoring:
        """The protocol for a model of this kind of depth."""
        if self._align:
            return dataclasses.replace(self._scoring, align=self._align)
        return self._scoring.for_kind(kind)

    def remember_corruptions(self) -> None:
        """For scoring many models. As many corrupted frames stay in memory as fit in 2 GB."""
        corrupter, kept, room = self.corrupter, dict[str, list[np.ndarray]](), 2e9

        def remembering(name: str, image: np.ndarray) -> list[np.ndarray]:
            nonlocal room
            if name in kept:
                return kept[name]
            versions = list(corrupter(name, image))
            if (room := room - sum(each.nbytes for each in versions)) > 0:
                kept[name] = versions
            return versions

        self.corrupter = remembering

    def score_model(
        self, model: Model, track: Track = iter, by_frame: bool = False
    ) -> dict[str, Any]:
        """`by_frame` adds the names of the scored `frames`, and in each condition, their AbsRel."""

        def predict(places: Sequence[int], images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
            return model.inverse_depths(
                version
                for place, image in zip(places, images, strict=True)
                for version in (image, *self.corrupter(self.frames.names[place], image))
            )

        result = self._score(predict, self.scoring(model.kind), model.seen, track, by_frame)
        if any(each.distorts for each in model.cameras.values()) and "camera=" not in self.data:
            result["notes"].append(
                "This model learned from undistorted frames. If these are its camera's own, and "
                "bring no calibration, add camera=FILE to the data."
            )
        return result

    def score_disparities(self, path: Path, track: Track = iter) -> dict[str, Any]:
        """`path` is a file, or a folder of `clean.npy` and `CORRUPTION/SEVERITY.npy`."""
        files = [path]
        if path.is_dir():
            folders = (CLEAN, *(condition.folder for condition in self.conditions))
            files = [path / f"{folder}.npy" for folder in folders]
        elif self.conditions:
            raise InputError(
                "With corruptions, --disparities takes a folder of clean.npy and "
                "CORRUPTION/SEVERITY.npy, made from the frames that `jaxdepth corrupt` writes. "
                "One file of any condition is scored on the clean data, without --corruptions."
            )
        maps = [read_disparities(file, len(self.frames)) for file in files]

        def predict(places: Sequence[int], images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
            return (each[place] for place, _ in zip(places, images, strict=True) for each in maps)

        result = self._score(predict, self.scoring("metric"), (), track)
        if looks_like_depth(maps[0], self.frames):
            result["notes"].append(
                f"Warning: {files[0]} grows with the labels' distance, so it looks like depth. "
                "--disparities takes inverse depth: save 1 / depth."
            )
        return result

    def _score(
        self,
        predict: PredictVersions,
        scoring: Scoring,
        seen: Collection[str],
        track: Track,
        by_frame: bool = False,
    ) -> dict[str, Any]:
        def cell(result: Evaluation) -> dict[str, Any]:
            extras = {"dee": dee(result.scores), "count": result.count, "blind": result.blind}
            if by_frame:
                extras["by_frame"] = [each["abs_rel"] for each in result.frames.values()]
            return result.scores | extras

        versions = 1 + len(self.conditions)
        clean, *corrupted = evaluate_versions(predict, self.frames, scoring, versions, track)
        protocol = {"data": self.data, "split": self.split, **dataclasses.asdict(scoring)}
        result = cell(clean) | {"protocol": protocol, "skipped": clean.skipped}
        result["notes"] = list(self._notes)
        if by_frame:
            result["frames"] = [self.frames.names[place] for place in clean.frames]
        cells: dict[str, dict[str, dict[str, Any]]] = {}
        for (name, severity), each in zip(self.conditions, corrupted, strict=True):
            cells.setdefault(name, {})[str(severity)] = cell(each)
        if cells:
            result |= {**summarise(clean.scores, cells, seen), "corruptions": cells}
        return result
