"""The one objective: augment, run the student, and sum the terms that each source can feed."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from jaxdepth.kernels.blocks import recomputing
from jaxdepth.losses.smoothness import unit_mean
from jaxdepth.methods.augmentation import Batch, augment, branch
from jaxdepth.methods.settings import ObjectiveSettings, Tuning
from jaxdepth.methods.term import Inputs, Networks, Term, held_at_first, rematerialised
from jaxdepth.models.decoders.prediction import Features
from jaxdepth.models.depth import DepthNetwork
from jaxdepth.runtime.errors import InputError


class Outcome(NamedTuple):
    sums: dict[str, Float[Array, ""]]  # of each unweighted term, over the examples that count
    depth_variation: Float[Array, ""]  # across an image, as a share; near 0 if depth has collapsed
    pictures: dict[str, Float[Array, "b ..."]]


@dataclasses.dataclass(frozen=True)
class Objective:
    """`parts` is a batch: one dictionary for each source of the mixture."""

    settings: ObjectiveSettings
    terms: tuple[tuple[str, Term], ...]

    def networks(self, rngs: nnx.Rngs, stored: Collection[str] = ()) -> Networks:
        """Those named in `stored` download nothing, since their arrays will be replaced."""
        terms = [term for _, term in self.terms]
        return Networks(self.settings.without_downloads(stored), terms, rngs)

    def fed_by(self, fields: Collection[str]) -> dict[str, Term]:
        return {name: term for name, term in self.terms if term.is_fed_by(fields)}

    def counts(self, parts: Sequence[Batch]) -> dict[str, Array]:
        """The number of examples in each term's mean."""
        counts: dict[str, Array] = {}
        for part in parts:
            for name, term in self.fed_by(part).items():
                counts[name] = counts.get(name, 0) + jnp.sum(_counted(term, part))
        return counts

    def __call__(
        self,
        networks: Networks,
        parts: Sequence[Batch],
        keys: Sequence[Array],
        step: Array,
        tuning: Tuning,
    ) -> Outcome:
        """`keys` has one for each example of each part, and `step` counts from 1."""
        settings, sizes = self.settings, [len(each) for each in keys]
        examples = [augment(*each, settings.augment) for each in zip(parts, keys, strict=True)]
        apart = settings.augment.adapters_only
        seen = _joined([each.jittered_target if apart else each.seen for each in examples])
        seen = seen.astype(settings.dtype)
        learns = not settings.network.encoder.frozen

        def encode(network: DepthNetwork, image: Array, keys: Array) -> Features:
            with recomputing(settings.remat and hasattr(network.encoder, "has_blocks")):
                return network.encode(image, learns, keys)

        if not hasattr(networks.depth.encoder, "has_blocks"):
            encode = rematerialised(encode, settings)
        decode = rematerialised(lambda decoder, *xs: decoder(*xs, True), settings)
        features: Features
        if settings.network.encoder.cache:
            levels = range(len(networks.depth.encoder.strides))
            features = [_joined([e.batch[f"features_{n}"][:, 0] for e in examples]) for n in levels]
            features = [each.astype(settings.dtype) for each in features]
        elif apart:
            features = networks.depth.encoder(seen, adapted=False)
        else:
            features = encode(networks.depth, seen, branch(_joined(keys), 2))
        prediction = held_at_first(decode(networks.depth.decoder, features, seen), step, settings)

        sums: dict[str, Array] = {}
        pictures: dict[str, Array] = {}
        for n, part in enumerate(parts):
            own, predicted = _share((features, prediction), sizes, n)
            inputs = Inputs(
                networks, examples[n], own, predicted, step, tuning.values, settings, {}
            )
            for name, term in self.fed_by(part).items():
                if jnp.shape(values := term.loss(inputs)) != (sizes[n],):
                    raise InputError(
                        f"The term {name} must give one value for each example, not an array of "
                        f"shape {jnp.shape(values)}."
                    )
                sums[name] = sums.get(name, 0) + jnp.sum(values, where=_counted(term, part))
            shown = {"image": inputs.image, "inverse_depth": inputs.inverse_depths[0]}
            if settings.augment.degrade or settings.augment.distort:
                shown["degraded"] = examples[n].seen
            prefix = f"source{n + 1}/" if n else ""
            pictures |= {prefix + name: each for name, each in (shown | inputs.pictures).items()}
        relative = unit_mean(jax.lax.stop_gradient(prediction.inverse_depths[0]))
        return Outcome(sums, jnp.mean(jnp.std(relative, axis=(1, 2))), pictures)


def _counted(term: Term, part: Batch) -> Bool[Array, " b"]:
    return term.counts(part) if term.counts else jnp.ones(len(part["index"]), bool)


def _joined(parts: Sequence[Array]) -> Array:
    """One batch, so that all sources share their batch statistics, as they will in prediction.

    The parts take turns in as many runs as their sizes allow, so no example leaves its device.
    """
    if len(parts) == 1:
        return parts[0]
    runs = math.gcd(*map(len, parts))
    joined = jnp.concatenate([part.reshape(runs, -1, *part.shape[1:]) for part in parts], axis=1)
    return joined.reshape(-1, *joined.shape[2:])


def _share(joined: Any, sizes: Sequence[int], n: int) -> Any:
    """The `n`-th part of each array that `_joined` has ordered."""
    if len(sizes) == 1:
        return joined
    runs = math.gcd(*sizes)
    start, end = np.cumsum([0, *sizes])[n : n + 2] // runs
    return jax.tree.map(
        lambda x: x.reshape(runs, -1, *x.shape[1:])[:, start:end].reshape(-1, *x.shape[1:]), joined
    )
