"""A term of the objective, and all that it can see."""

import dataclasses
import functools
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from jaxdepth.kernels.resampling import resize
from jaxdepth.losses.smoothness import unit_mean
from jaxdepth.methods.augmentation import Augmented, Batch, branch
from jaxdepth.methods.motion import TrackFit, estimate_motion, fit_tracks, solve_motion
from jaxdepth.methods.settings import ObjectiveSettings
from jaxdepth.models.auxiliary.pose import pose_network
from jaxdepth.models.decoders.prediction import Features, Prediction
from jaxdepth.models.depth import DepthNetwork
from jaxdepth.models.encoders.registry import build_encoder
from jaxdepth.runtime.errors import InputError

T = TypeVar("T")
Builders = dict[str, Callable[["Networks", nnx.Rngs], Any]]


@dataclasses.dataclass(frozen=True, eq=False)
class Term:
    """One summand of the loss. Its weight is the setting `loss.NAME`.

    Attributes:
        loss: gives one value for each example.
        needs: fields of an example, such as "depth"; "motion"; "teacher"; "teacher_depth"; or
            "start". A source gets the term only if it has them. Each has an image.
        networks: those that the term trains, by name. Each is built from those before it.
        needs_one_of: further fields, of which any one will do.
        counts: which examples of a raw batch enter the term's mean. By default, all.
        regularises: true if, with no other term beside it, it would flatten depth.
    """

    loss: Callable[["Inputs"], Float[Array, " b"]]
    needs: Collection[str] = ()
    networks: Builders = dataclasses.field(default_factory=dict)
    needs_one_of: Collection[str] = ()
    counts: Callable[[Batch], Bool[Array, " b"]] | None = None
    regularises: bool = False

    @property
    def fields(self) -> set[str]:
        """What an example must have."""
        fields = set(self.needs) - {"motion", "teacher", "teacher_depth", "start", "image"}
        return fields | {"frames", "camera"} if "motion" in self.needs else fields

    def is_fed_by(self, fields: Collection[str]) -> bool:
        has_one = not self.needs_one_of or any(name in fields for name in self.needs_one_of)
        return has_one and self.fields <= set(fields)


class Networks(nnx.Module):
    """`depth`, and what the terms need: `pose`, the frozen `teacher` and `start`, their own."""

    def __init__(
        self, settings: ObjectiveSettings, terms: Collection[Term], rngs: nnx.Rngs
    ) -> None:
        self.depth = DepthNetwork(settings.network, rngs)
        teacher, names = settings.teacher, ["depth"]
        for term in terms:
            builders: Builders = {}
            if "motion" in term.needs and settings.pose.method == "network":
                builders["pose"] = lambda _, rngs: pose_network(settings.pose, rngs)
            if "teacher_depth" in term.needs and not settings.teacher_model:
                raise InputError(
                    "This recipe learns from a teacher's depth. Set teacher.model=MODEL."
                )
            if settings.teacher_model and {"teacher", "teacher_depth"} & {*term.needs}:
                if "teacher" not in names:
                    whole = DepthNetwork(settings.teacher_model.network, rngs)
                    self.teacher, self.teacher_decoder = whole.encoder, whole.decoder
                    names += ["teacher", "teacher_decoder"]
            elif "teacher" in term.needs:
                builders["teacher"] = lambda _, r: build_encoder(teacher.name, teacher.weights, r)
            if "start" in term.needs:
                builders["start"] = lambda _, rngs: _starting_network(settings, rngs)
            for name, build in {**builders, **term.networks}.items():
                if name not in names:
                    setattr(self, name, build(self, rngs))
                    names.append(name)
        self.names = tuple(names)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _starting_network(settings: ObjectiveSettings, rngs: nnx.Rngs) -> DepthNetwork:
    """Without an encoder if the student's never changes, since that one then serves both."""
    if settings.start is None:
        raise InputError(
            "loss.hold keeps a model near the one that it starts from. Set start_from."
        )
    network = DepthNetwork(settings.start, rngs)
    if not settings.network.encoder.learns:
        network.encoder = None
    return network


@dataclasses.dataclass(eq=False)
class Inputs:
    """One source's part of a step. Whatever costs anything is computed once, on first use."""

    networks: Networks
    examples: Augmented
    features: Features  # the student's
    prediction: Prediction
    step: Array  # from 1
    values: dict[str, ArrayLike]  # of `Tuning`
    settings: ObjectiveSettings
    pictures: dict[str, Float[Array, "b ..."]]  # for TensorBoard; a term may add to them
    _shared: dict[Any, Any] = dataclasses.field(default_factory=dict)

    @property
    def batch(self) -> Batch:
        """The examples' fields, mirrored where their images are."""
        return self.examples.batch

    @property
    def image(self) -> Float[Array, "b h w 3"]:
        """In [0, 1], without the colour change and the degradation that the student saw."""
        return self.examples.image

    def keys(self, number: int) -> Array:
        """A random key for each example, and another for each `number`. Yours start at 10."""
        return branch(self.examples.keys, number)

    @functools.cached_property
    def teacher_features(self) -> Features:
        """With `teacher.cache`, the map nearest to stride 16 stands for all."""
        if "teacher_features" in self.batch:
            return [self.batch["teacher_features"][:, 0].astype(jnp.float32)] * len(
                self.networks.teacher.strides
            )
        return self.networks.teacher(self._teacher_image)

    @functools.cached_property
    def teacher_inverse_depth(self) -> Float[Array, "b _ _"]:
        """What `teacher.model` makes of the clean image."""
        if "teacher_inverse_depth" in self.batch:
            return self.batch["teacher_inverse_depth"][:, 0]
        decoder = self.networks.teacher_decoder
        return decoder(self.teacher_features, self._teacher_image, False).inverse_depth

    @functools.cached_property
    def _teacher_image(self) -> Float[Array, "b _ _ 3"]:
        image = self.batch["teacher_image"] / 255 if "teacher_image" in self.batch else self.image
        if model := self.settings.teacher_model:
            image = resize(image, *model.size)
        return image.astype(self.features[0].dtype)

    @functools.cached_property
    def start(self) -> Prediction:
        """The starting model's."""
        network, image = self.networks.start, self.image.astype(self.features[0].dtype)
        features = self.features if network.encoder is None else network.encoder(image)
        return network.decoder(features, image, False)

    @functools.cached_property
    def inverse_depths(self) -> list[Float[Array, "b _ _"]]:
        """At each of the decoder's scales, in the unit of `motion`."""
        maps = self.prediction.inverse_depths
        if "frames" in self.batch and self.settings.pose.method != "network":
            # A solved motion fits any scale. With nothing to hold it, depth would drift away.
            return list(map(unit_mean, maps))
        return list(maps)

    @functools.cached_property
    def track_fit(self) -> TrackFit:
        batch, size = self.batch, self.image.shape[1:3]
        return fit_tracks(batch["tracks"], self.inverse_depths[0], batch["camera"], size)

    @functools.cached_property
    def motion(self) -> Float[Array, "b 2 4 4"]:
        """`source_from_target`, for the previous and the next frame."""
        pose, batch = self.settings.pose, self.batch
        if pose.method == "tracks":
            return self.track_fit.motion
        if pose.method == "alignment":
            nearest = self.inverse_depths[0]
            return solve_motion(batch["frames"], nearest, batch["camera"], pose.downscale)
        frames = self.examples.jittered.astype(self.settings.dtype)
        return rematerialised(estimate_motion, self.settings)(self.networks.pose, frames)

    def decode(self, features: Features, image: Float[Array, "n h w 3"]) -> Prediction:
        """The student's prediction for further images, which learns when `prediction` does."""
        prediction = self.networks.depth.decoder(features, image, True)
        return held_at_first(prediction, self.step, self.settings)

    def shared(self, compute: Callable[["Inputs"], T]) -> T:
        """`compute(self)`, once for all the terms that ask for it."""
        if compute not in self._shared:
            self._shared[compute] = compute(self)
        return self._shared[compute]


def held_at_first(prediction: Prediction, step: Array, settings: ObjectiveSettings) -> Prediction:
    """While the motion is random, depth would learn from noise that the automask hides."""
    if not (steps := settings.view_synthesis.pose_only_steps):
        return prediction
    return jax.tree.map(lambda x: jnp.where(step > steps, x, jax.lax.stop_gradient(x)), prediction)


def rematerialised(part: Callable[..., T], settings: ObjectiveSettings) -> Callable[..., T]:
    """With `remat`, the backward pass recomputes each part, and holds only one at a time."""
    return nnx.remat(lambda *arguments: part(*arguments)) if settings.remat else part
