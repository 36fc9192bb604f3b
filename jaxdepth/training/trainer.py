"""A model on its devices, with the compiled functions that advance and examine it."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxdepth.config.schema import Settings
from jaxdepth.data.examples import Source
from jaxdepth.data.samples import Samples
from jaxdepth.kernels import dispatch
from jaxdepth.models.arrays import Arrays, Skeleton, under
from jaxdepth.prediction.model import Model
from jaxdepth.storage import checkpoints
from jaxdepth.system import cluster
from jaxdepth.training.feature_cache import with_features
from jaxdepth.training.starting import new_networks
from jaxdepth.training.state import (
    batch_sharding,
    initial_state,
    restored,
    shardings,
    state_shardings,
    stored_items,
)
from jaxdepth.training.step import Constants, TrainStep, jit_step


@functools.lru_cache(maxsize=4)
def _programs(
    step: TrainStep, devices: tuple[jax.Device, ...], shard: bool
) -> tuple[jax.stages.Wrapped, jax.stages.Wrapped]:
    """Runs that differ only in their `Constants` share what the first one compiled."""
    return jit_step(step, devices, shard), dispatch.jit(step.encoder_gradient_norm, devices)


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
        self._layout = (state_shardings(state, devices, run.shard), everywhere)
        self._splits = [batch_sharding(share, devices) for share in shares or [run.batch_size]]
        self._terms, self._depth = list(settings.weighted_terms), Skeleton.of(networks.depth)
        self._settings, self._encoder = settings, Skeleton.of(networks.depth.encoder)
        self.state, self.frozen = cluster.place((state, frozen), self._layout)
        self.constants = cluster.place(Constants.of(settings), everywhere)
        self.pure_step = TrainStep(
            Skeleton.of(networks), settings.objective, settings.optimizer, run.accumulate
        )
        self.jitted_step, self._gradient_norm = _programs(self.pure_step, tuple(devices), run.shard)

    def examples(self, sources: Sequence[Source]) -> list[Samples[Any]]:
        """What the step takes from each source. Ask after `resume`."""
        examples = [source.examples for source in sources]
        if not self._settings.network.encoder.cache:
            return examples
        arrays = cluster.whole(under("depth.encoder", self.frozen))
        return with_features(examples, self._encoder, arrays, self._settings)

    def resume(self, workdir: Path, warn: Callable[[str], None]) -> int:
        """Takes the newest intact checkpoint, which only the leader reads. Returns its step."""
        arrays = cluster.whole((self.state, self.frozen))

        def read() -> Any:
            if not cluster.leads():
                return arrays
            return restored(checkpoints.read_newest(workdir, warn), *arrays)

        stored = cluster.from_leader(cluster.together(read))
        self.state, self.frozen = cluster.place(stored, self._layout)
        return int(self.state.step)

    def advance(self, batch: Any) -> tuple[Arrays, Arrays]:
        """Queues one update without waiting for it. Returns its scalars and pictures.

        `batch` is this process's share.
        """
        self.state, scalars, pictures = self.jitted_step(
            self.state, self.frozen, self.place(batch), self.constants
        )
        return scalars, pictures

    def term_gradients(self, batch: Any) -> Arrays:
        """The norm of each weighted term's gradient on the depth encoder."""
        on_devices, tuning, norms = self.place(batch), self.constants.tuning, {}
        for term in self._terms:
            alone = {k: weight if k == term else 0 * weight for k, weight in tuning.weights.items()}
            constants = self.constants._replace(tuning=tuning._replace(weights=alone))
            norms[f"gradient_{term}"] = self._gradient_norm(
                self.state, self.frozen, on_devices, constants
            )
        return norms

    def items(self) -> checkpoints.Items:
        """What a checkpoint holds. Like `model`, it is valid until the next update."""
        return cluster.whole(stored_items(self.state, self.frozen))

    def model(self, record: dict[str, Any]) -> Model:
        arrays = cluster.whole(stored_items(self.state, self.frozen)["model"])
        return Model(self._depth, arrays, record)

    def place(self, batch: Any) -> tuple[Arrays, ...]:
        """Starts the copy of this process's share to its devices, unless it is there already."""
        if isinstance(batch[0]["index"], jax.Array):
            return batch
        return tuple(
            {name: jax.make_array_from_process_local_data(split, x) for name, x in part.items()}
            for split, part in zip(self._splits, batch, strict=True)
        )
