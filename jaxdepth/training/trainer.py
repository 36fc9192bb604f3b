"""A model on its devices, with the compiled functions that advance and examine it."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxdepth.data.examples import Source
from jaxdepth.data.samples import Samples
from jaxdepth.inference.model import Model
from jaxdepth.kernels import dispatch
from jaxdepth.models.arrays import Arrays, Skeleton, under
from jaxdepth.runtime import cluster
from jaxdepth.storage import checkpoints
from jaxdepth.training.bundles import Bundles
from jaxdepth.training.config.schema import Settings
from jaxdepth.training.feature_cache import with_features
from jaxdepth.training.starting import new_networks
from jaxdepth.training.state import (
    TrainState,
    batch_sharding,
    initial_state,
    restored,
    shardings,
    state_shardings,
    stored_items,
    weight_shardings,
)
from jaxdepth.training.step import Constants, TrainStep, jit_step
from jaxdepth.training.teacher import with_answers


@functools.lru_cache(maxsize=4)
def _programs(
    step: TrainStep, devices: tuple[jax.Device, ...], shard: bool, bundles: Bundles
) -> tuple[jax.stages.Wrapped, jax.stages.Wrapped]:
    """Runs that differ only in their `Constants` share what the first one compiled."""

    def gradient_norm(state: TrainState, *rest: Any) -> jax.Array:
        return step.encoder_gradient_norm(bundles.untie_state(state), *rest)

    return jit_step(step, devices, shard, bundles), dispatch.jit(gradient_norm, devices)


def with_caches(
    examples: list[Samples[Any]],
    networks: Skeleton[Any],
    encoder: Skeleton[Any],
    frozen: Arrays,
    settings: Settings,
) -> list[Samples[Any]]:
    """With whatever the settings compute once. A crop of a larger image is new each time."""
    if (
        settings.teacher
        and settings.objective.settings.teacher.cache
        and not settings.run.keep_shape
    ):
        examples = with_answers(examples, networks, cluster.whole(frozen), settings)
    if settings.network.encoder.cache:
        arrays = cluster.whole(under("depth.encoder", frozen))
        examples = with_features(examples, encoder, arrays, settings)
    return examples


class Trainer:
    """Holds the state between calls of the pure step."""

    def __init__(
        self,
        settings: Settings,
        devices: Sequence[jax.Device],
        *,
        shares: Sequence[int] = (),
        resuming: bool = False,
        say: Callable[[str], None] = print,
    ) -> None:
        """`shares` are those of a mixture. With `resuming`, weights mean nothing until `resume`."""
        settings = settings.changed({"dtype": dispatch.precision(settings.run.dtype, devices)})
        run, (everywhere, _) = settings.run, shardings(devices)
        networks = cluster.together(lambda: new_networks(settings, say, resuming))
        state, frozen = initial_state(networks, settings.network.encoder.fixed_weights)
        self._devices, self._bundles = devices, Bundles()
        if dispatch.is_accelerator(devices):
            self._bundles = Bundles.of(state, Skeleton.of(networks), run.shard)
        self._splits = [batch_sharding(share, devices) for share in shares or [run.batch_size]]
        self._terms, self._depth = list(settings.weighted_terms), Skeleton.of(networks.depth)
        self._settings, self._encoder = settings, Skeleton.of(networks.depth.encoder)
        self._hold(state, frozen)
        self.constants = cluster.place(Constants.of(settings), everywhere)
        self.pure_step = TrainStep(
            Skeleton.of(networks), settings.objective, settings.optimizer, run.accumulate
        )
        self.jitted_step, self._gradient_norm = _programs(
            self.pure_step, tuple(devices), run.shard, self._bundles
        )

    @property
    def state(self) -> TrainState:
        """By name, and whole. Every process must ask."""
        state = cluster.whole(self._tied)
        return self._bundles.untie_state(jax.device_get(state)) if self._bundles.bundles else state

    def wait(self) -> None:
        jax.block_until_ready(self._tied)

    def _hold(self, state: TrainState, frozen: Arrays) -> None:
        if self._bundles.bundles:
            state = self._bundles.tie_state(jax.device_get(state))
        where = (self._devices, self._settings.run.shard)
        layout = (state_shardings(state, *where), weight_shardings(frozen, *where))
        self._tied, self.frozen = cluster.place((state, frozen), layout)

    def examples(self, sources: Sequence[Source]) -> list[Samples[Any]]:
        """What the step takes from each source. Ask after `resume`."""
        examples = [source.examples for source in sources]
        return with_caches(
            examples, self.pure_step.skeleton, self._encoder, self.frozen, self._settings
        )

    def resume(self, workdir: Path, warn: Callable[[str], None]) -> int:
        """Takes the newest intact checkpoint, which only the leader reads. Returns its step."""
        arrays = (self.state, cluster.whole(self.frozen))

        def read() -> Any:
            if not cluster.leads():
                return arrays
            return restored(checkpoints.read_newest(workdir, warn), *arrays)

        stored = cluster.from_leader(cluster.together(read))
        self._hold(*stored)
        return int(self._tied.step)

    def advance(self, batch: Any) -> tuple[Arrays, Arrays]:
        """Queues one update without waiting for it. Returns its scalars and pictures.

        `batch` is this process's share.
        """
        self._tied, scalars, pictures = self.jitted_step(
            self._tied, self.frozen, self.place(batch), self.constants
        )
        return scalars, pictures

    def term_gradients(self, batch: Any) -> Arrays:
        """The norm of each weighted term's gradient on the depth encoder."""
        on_devices, tuning, norms = self.place(batch), self.constants.tuning, {}
        for term in self._terms:
            alone = {k: weight if k == term else 0 * weight for k, weight in tuning.weights.items()}
            constants = self.constants._replace(tuning=tuning._replace(weights=alone))
            norms[f"gradient_{term}"] = self._gradient_norm(
                self._tied, self.frozen, on_devices, constants
            )
        return norms

    def items(self) -> checkpoints.Items:
        """What a checkpoint holds. Like `model`, it is valid until the next update."""
        stored = {k: v for k, v in self.frozen.items() if not k.startswith("teacher")}
        return stored_items(self.state, cluster.whole(stored))

    def model(self, record: dict[str, Any]) -> Model:
        learned = cluster.whole(self._tied.params | self._tied.stats)
        if self._bundles.bundles:
            learned = self._bundles.untie(jax.device_get(learned))
        arrays = under("depth", learned) | cluster.whole(under("depth", self.frozen))
        return Model(self._depth, arrays, record)

    def place(self, batch: Any) -> tuple[Arrays, ...]:
        """Starts the copy of this process's share to its devices, unless it is there already."""
        if isinstance(batch[0]["index"], jax.Array):
            return batch
        return tuple(
            {name: jax.make_array_from_process_local_data(split, x) for name, x in part.items()}
            for split, part in zip(self._splits, batch, strict=True)
        )
