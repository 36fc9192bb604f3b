"""All that a term can see in a step."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxdepth.methods.augment.pipeline import Augmented
from jaxdepth.methods.providers import average, motion, start, teacher
from jaxdepth.methods.randomness import Keys, named_keys
from jaxdepth.methods.setup import Setup
from jaxdepth.methods.term import Batch
from jaxdepth.models.decoders.prediction import Features, Prediction
from jaxdepth.models.network import DepthNetwork
from jaxdepth.models.spec import NetworkSpec
from jaxdepth.runtime.settings import Values

if TYPE_CHECKING:
    from jaxdepth.methods.networks import Networks

T = TypeVar("T")


@dataclasses.dataclass(eq=False)
class Inputs:
    """One source's part of a step. Whatever costs anything is computed once, on first use.

    Attributes:
        networks: `depth`, `pose`, `teacher` and the terms' own, by name.
        outputs: all that the student gave, by name, at the decoder's own size.
        step: the number of this step, from 1.
        pictures: maps for TensorBoard, by name. A term may add to them.
        examples: the batch in each form that augmentation has made.
        setup: the run's settings, and the form of its networks.
        traced: the settings that are arguments of the compiled step.
        averaged_network: the student with the average of its weights, under `optimizer.ema`.
    """

    networks: "Networks"
    outputs: dict[str, Any]
    step: Array
    examples: Augmented
    setup: Setup
    traced: Mapping[str, ArrayLike]
    averaged_network: DepthNetwork | None = None
    pictures: dict[str, Float[Array, "b ..."]] = dataclasses.field(default_factory=dict)
    _shared: dict[Any, Any] = dataclasses.field(default_factory=dict)

    @property
    def batch(self) -> Batch:
        """The examples' fields, flipped and zoomed with their images."""
        return self.examples.batch

    @property
    def image(self) -> Float[Array, "b h w 3"]:
        """The target frame in [0, 1], without the colour changes that the student saw."""
        return self.examples.image

    @property
    def features(self) -> Features:
        """The student's feature maps, finest first."""
        return self.outputs["features"]

    @property
    def prediction(self) -> Prediction:
        """The student's `depth` and `inverse_depth`, at the decoder's own size."""
        return self.outputs["prediction"]

    @property
    def motion(self) -> Float[Array, "b 2 4 4"]:
        """`source_from_target`, for the previous and the next frame. It needs "motion"."""
        return self.shared(motion.camera_motion)

    @property
    def inverse_depths(self) -> list[Float[Array, "b _ _"]]:
        """The student's inverse depth at each of its scales, in the unit of `motion`."""
        return self.shared(motion.inverse_depths)

    @property
    def teacher_features(self) -> Features:
        """The teacher's feature maps for `image`, finest first. It needs "teacher"."""
        return self.shared(teacher.features)

    @property
    def teacher_inverse_depth(self) -> Float[Array, "b _ _"]:
        """The inverse depth of `teacher.model` for `image`. It needs "teacher_depth"."""
        return self.shared(teacher.inverse_depth)

    @property
    def start(self) -> Prediction:
        """The starting model's prediction for `image`. It needs "start"."""
        return self.shared(start.prediction)

    @property
    def average(self) -> Prediction:
        """The prediction of the student's averaged weights for `image`. It needs "average"."""
        return self.shared(average.prediction)

    def settings(self, kind: type[T]) -> T:
        """Return one of the dataclasses in the term's `settings`, with this run's values."""
        return Values({**self.setup.values, **self.traced}).of(kind)

    def keys(self, name: str | int) -> Keys:
        """Return a random key for each example. Each name gives other keys."""
        return named_keys(self.examples.keys, name)

    def shared(self, compute: Callable[["Inputs"], T]) -> T:
        """Return `compute(self)`, and compute it once for all the terms that ask for it."""
        if compute not in self._shared:
            self._shared[compute] = compute(self)
        return self._shared[compute]

    def network_inputs(
        self, image: Float[Array, "b _ _ 3"], network: NetworkSpec | None = None
    ) -> dict[str, Any]:
        """Return the inputs of the student, or of `network`, for a version of the target frame."""
        further = self.examples.further_inputs(network or self.setup.network)
        return {**further, "image": image.astype(self.setup.dtype)}

    def run_student(self, inputs: Mapping[str, Any], **options: Any) -> dict[str, Any]:
        """Return the student's outputs for further images. They learn when `prediction` does."""
        outputs = self.networks.depth(inputs, train=True, **options)
        return motion.without_early_gradient(outputs, self.step, self.setup)

    def decode(self, features: Features, image: Float[Array, "n h w 3"]) -> Prediction:
        """Return the student's prediction for further images, from their features."""
        return self.run_student({"image": image, "features": features})["prediction"]

    def recomputed(self, function: Callable[..., T]) -> Callable[..., T]:
        """Return `function`, which under `remat` is recomputed in the backward pass."""
        if not self.setup.remat:
            return function
        return nnx.remat(lambda *arguments: function(*arguments))
