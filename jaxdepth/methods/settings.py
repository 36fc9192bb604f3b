"""The settings that shape the objective's program, and the numbers that are its arguments."""

import dataclasses
from collections.abc import Collection
from typing import Annotated, NamedTuple

from jax.typing import ArrayLike

from jaxdepth.losses.regression import RegressionLoss
from jaxdepth.models.auxiliary.pose import PoseSettings
from jaxdepth.models.depth import DepthKind, NetworkSettings
from jaxdepth.runtime.settings import Fraction, Rule


@dataclasses.dataclass(frozen=True)
class AugmentSettings:
    """The chance of each change."""

    flip: Fraction = 0.5
    jitter: Fraction = 0.5
    swap: Fraction = 0.0  # of red and blue, in images that have no neighbours
    degrade: Fraction = 0.0
    distort: Fraction = 0.0
    # The decoder then learns as on a frozen encoder, and the adapters alone see those two changes.
    adapters_only: bool = False
    zoom: Fraction = (
        0.0  # no chance, but the most that an image is enlarged by before it is cropped
    )


@dataclasses.dataclass(frozen=True)
class TeacherSettings:
    name: str = "dinov2_small"
    weights: str = "pretrained"
    model: str = ""  # a whole depth model, whose encoder then stands in for `name`
    cache: bool = False  # that model's answers are computed once


@dataclasses.dataclass(frozen=True)
class TeacherModel:
    """What the objective knows of `teacher.model`."""

    network: NetworkSettings
    size: tuple[int, int]  # of its input
    kind: DepthKind


@dataclasses.dataclass(frozen=True)
class ViewSynthesisSettings:
    levels: Annotated[int, Rule(lambda value: 1 <= value <= 5, "between 1 and 5")] = 1
    automask: bool = True
    pose_only_steps: int = 0


@dataclasses.dataclass(frozen=True)
class FlowSettings:
    interval: float = 1.0  # in error bars; 0 is plain L1


@dataclasses.dataclass(frozen=True)
class NoiseSettings:
    e: float = 0.0
    k: float = 10.0


@dataclasses.dataclass(frozen=True)
class ObjectiveSettings:
    network: NetworkSettings
    augment: AugmentSettings
    pose: PoseSettings
    teacher: TeacherSettings
    view_synthesis: ViewSynthesisSettings
    label_loss: RegressionLoss
    dtype: str  # of the networks
    remat: bool
    start: NetworkSettings | None = None  # of the model that `start_from` names
    teacher_model: TeacherModel | None = None

    def without_downloads(self, stored: Collection[str]) -> "ObjectiveSettings":
        """For networks of which those named `stored` will have their arrays replaced."""
        network, pose = self.network, self.pose
        if "depth" in stored:
            network = network.without_download()
        if "pose" in stored:
            pose = dataclasses.replace(pose, weights="random")
        return dataclasses.replace(self, network=network, pose=pose)


class Tuning(NamedTuple):
    """Numbers that are arguments of the compiled step, so that changing them compiles nothing."""

    weights: dict[str, ArrayLike]  # of each term
    values: dict[
        str, ArrayLike
    ]  # the noise, and the constants of the loss on labels, by their keys
