"""The training loop."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict
from rich.console import Console

from jaxdepth.config.additions import completed
from jaxdepth.config.checks import check_config
from jaxdepth.data.pipeline import batches
from jaxdepth.data.plan import plan_data
from jaxdepth.data.samples import Labelled, Samples, Scoring
from jaxdepth.errors import Diverged, InputError
from jaxdepth.evaluation.evaluator import evaluate
from jaxdepth.kernels import choice
from jaxdepth.models.arrays import Arrays
from jaxdepth.training.checkpoints import CheckpointWriter
from jaxdepth.training.logs import Logs
from jaxdepth.training.progress import ProgressBar
from jaxdepth.training.trainer import Trainer
from jaxdepth.training.workdir import describe_run, resume_step, write_record

_PROFILE_AFTER = 2  # steps; the first ones compile and fill the caches
_ADVICE = "Earlier checkpoints are intact. Try a lower learning_rate, or set optimizer.warmup."


def train(
    config: ConfigDict, data: str, workdir: str | Path, *, val_data: str | None = None
) -> None:
    """Trains on all devices, or resumes the run in `workdir`. `data` is a spec: `kitti:PATH`."""
    config, workdir, devices = completed(config), Path(workdir), jax.devices()
    check_config(config)
    if config.batch_size % (len(devices) * config.accumulate):
        raise InputError(
            f"batch_size ({config.batch_size}) must be a multiple of the number of devices "
            f"({len(devices)}) times accumulate ({config.accumulate})."
        )
    examples, validation = plan_data(config, data, val_data)
    record = describe_run(config, data, val_data, examples.names)
    done = resume_step(workdir, record)

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if done == config.steps:
        console.print(f"{workdir} has already finished its {done} steps.")
        return
    choice.prepare(devices)
    console.print(
        f"{f'Resuming after step {done}' if done else 'Training'} on {len(examples)} examples, "
        f"with {choice.describe(devices)}, in {choice.precision(config.dtype, devices)}."
    )
    if validation is None:
        console.print("No validation: only the newest checkpoints are kept.")
    trainer = Trainer(config, devices, workdir / "checkpoints" / str(done) if done else None)
    write_record(workdir, record)
    stream = batches(
        examples,
        batch_size=config.batch_size,
        seed=config.seed,
        start=done * config.batch_size,
        threads=config.data.threads,
    )
    with (
        contextlib.closing(stream),
        contextlib.closing(Logs(workdir, done)) as logs,
        contextlib.closing(CheckpointWriter(workdir, record)) as checkpoints,
        contextlib.closing(ProgressBar(console, done, config.steps)) as bar,
        contextlib.ExitStack() as profiler,
    ):
        reporter = _Reporter(config, logs, bar)
        for step in range(done + 1, config.steps + 1):
            if config.profile_steps and step == done + _PROFILE_AFTER + 1:
                profiler.enter_context(jax.profiler.trace(workdir))
            asked = time.monotonic()
            batch = next(stream)
            reporter.waited += time.monotonic() - asked
            norms = trainer.term_gradients(batch) if _due(step, config.term_gradients_every) else {}
            scalars, pictures = trainer.advance(batch)
            # The previous step is read only now that this one is queued, so the device never idles.
            reporter.flush()
            reporter.pending = (step, scalars | norms)

            last = step == config.steps
            if step == done + _PROFILE_AFTER + config.profile_steps:
                jax.block_until_ready(scalars)
                profiler.close()
            scores = {}
            if last or _due(step, config.eval_every):
                logs.pictures(step, {name: np.asarray(p)[0] for name, p in pictures.items()})
                if validation and math.isfinite(scalars["loss"]):
                    scores = _validate(trainer, *validation, step, console)
            if last or scores or _due(step, config.checkpoint_every):
                reporter.flush(scores)  # first, so that no checkpoint is ahead of the log
                checkpoints.save(step, trainer.state, trainer.frozen, scores.get("val_abs_rel"))
        best = checkpoints.best_step()
    console.print(f"Saved {workdir / 'checkpoints' / str(config.steps)}")
    if best != config.steps:
        console.print(f"Best on validation: {workdir / 'checkpoints' / str(best)}")


def _due(step: int, every: int) -> bool:
    return every > 0 and step % every == 0


def _validate(
    trainer: Trainer, frames: Samples[Labelled], scoring: Scoring, step: int, console: Console
) -> dict[str, float]:
    predictor = trainer.predictor()

    def predict(images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for inverse_depth in predictor.inverse_depths(images):
            if not np.isfinite(inverse_depth).all():
                raise Diverged(f"Training diverged at step {step}: depth not finite. {_ADVICE}")
            yield inverse_depth

    align = scoring.align if predictor.metric else "median"
    result = evaluate(predict, frames, dataclasses.replace(scoring, align=align))
    scores, blind = result.scores, result.blind["abs_rel"]
    console.print(
        f"step {step}: validation AbsRel {scores['abs_rel']:.4f} (blind control {blind:.4f}), "
        f"delta1 {scores['delta1']:.3f}"
    )
    return {f"val_{name}": value for name, value in (scores | {"blind_abs_rel": blind}).items()}


class _Reporter:
    """Brings a step's scalars to the host and hands them to the bar and the logs."""

    def __init__(self, config: ConfigDict, logs: Logs, bar: ProgressBar) -> None:
        self.pending: tuple[int, Arrays] | None = None
        self.waited = 0.0
        self._config, self._logs, self._bar = config, logs, bar
        self._logged: tuple[int, float] | None = None

    def flush(self, scores: dict[str, float] | None = None) -> None:
        if self.pending is None:
            return
        (step, scalars), self.pending, config = self.pending, None, self._config
        values = {name: float(value) for name, value in jax.device_get(scalars).items()}
        if broken := [name for name, value in values.items() if not math.isfinite(value)]:
            raise Diverged(
                f"Training diverged at step {step}: {', '.join(broken)} not finite. {_ADVICE}"
            )
        self._bar.update(step, values["loss"])
        periods = (config.log_every, config.term_gradients_every)
        if scores or step == config.steps or any(_due(step, every) for every in periods):
            self._logs.scalars(step, values | (scores or {}))
            now = time.monotonic()
            if self._logged:
                seconds = now - self._logged[1]
                self._logs.speed(step, seconds / (step - self._logged[0]), self.waited / seconds)
            self._logged, self.waited = (step, now), 0.0
