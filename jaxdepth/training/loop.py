"""The training loop. Every process runs it, and the leading one writes and prints."""

import contextlib
import math
import signal
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from rich.console import Console

from jaxdepth import cluster
from jaxdepth.config.additions import completed
from jaxdepth.config.checks import check_config
from jaxdepth.data.plan import Plan, plan_data
from jaxdepth.data.survey import checking_share
from jaxdepth.errors import Diverged, InputError, Stopped, describe
from jaxdepth.kernels import choice
from jaxdepth.signals import stop_requests
from jaxdepth.training.checkpoints import CheckpointWriter, is_sound
from jaxdepth.training.feed import Feed
from jaxdepth.training.folder import Folder, locked, open_folder
from jaxdepth.training.health import Health
from jaxdepth.training.logs import Logs
from jaxdepth.training.progress import ProgressBar
from jaxdepth.training.reporter import Reporter, due
from jaxdepth.training.trainer import Trainer
from jaxdepth.training.validation import validate
from jaxdepth.training.workdir import describe_contents, describe_run, resume_step, write_record

_PROFILE_AFTER = 2  # steps; the first ones compile and fill the caches


def train(
    config: ConfigDict, data: str, workdir: str | Path, *, val_data: str | None = None
) -> None:
    """Trains on all devices, or resumes the run in `workdir`. `data` is a spec: `kitti:PATH`.

    On SIGTERM it saves and raises SystemExit(143), and on Ctrl-C, KeyboardInterrupt.
    """
    cluster.join()
    config = completed(config)
    check_config(config)
    with open_folder(workdir) as folder:
        train_in(folder, config, data, val_data)


def train_in(folder: Folder, config: ConfigDict, data: str, val_data: str | None) -> None:
    """`train`, for checked settings and an open folder."""
    devices = cluster.all_devices()
    if config.batch_size % (len(devices) * config.accumulate):
        raise InputError(
            f"batch_size ({config.batch_size}) must be a multiple of the number of devices "
            f"({len(devices)}) times accumulate ({config.accumulate})."
        )
    with checking_share(*cluster.share()):
        plan = cluster.together(lambda: plan_data(config, data, val_data))
    config = plan.sized(config)
    record = describe_run(config, data, val_data, plan.examples.names, plan.capture)
    record["data"] |= describe_contents(plan)
    if any(other != record["data"]["digest"] for other in cluster.gather(record["data"]["digest"])):
        raise InputError(f"The processes find different examples in {data}. Give all one copy.")
    style: dict[str, Any] = dict.fromkeys(("markup", "highlight", "emoji"), False)
    console = Console(stderr=True, soft_wrap=True, quiet=not cluster.leads(), **style)

    with contextlib.ExitStack() as stack:

        def claim() -> int:
            stack.enter_context(locked(folder.path))
            return resume_step(folder.path, record)

        for line in plan.remarks.lines():
            console.print(line)
        if (newest := cluster.on_leader(claim)) == config.steps and cluster.on_leader(
            lambda: is_sound(folder.path / "checkpoints" / str(newest))
        ):
            console.print(f"{folder.name} has already finished its {newest} steps.")
            return
        for line in plan.capture.describe():
            console.print(line)
        choice.prepare(devices)
        trainer = Trainer(config, devices, resuming=bool(newest))
        done = trainer.resume(folder.path, console.print) if newest else 0
        console.print(
            f"{f'Resuming after step {done}' if done else 'Training'} on {len(plan.examples)} "
            f"examples, with {choice.describe(devices)}, in "
            f"{choice.precision(config.dtype, devices)}."
        )
        if plan.validation is None:
            console.print("No validation: only the newest checkpoints are kept.")
        _Loop(config, plan, trainer, folder, console).run(record, done)


class _Loop:
    def __init__(
        self, config: ConfigDict, plan: Plan, trainer: Trainer, folder: Folder, console: Console
    ) -> None:
        self.config, self.plan, self.trainer = config, plan, trainer
        self.folder, self.console = folder, console
        self.logs: Logs | None = None
        self.writer: CheckpointWriter | None = None

    def run(self, record: dict[str, Any], done: int) -> None:
        config, console, saved = self.config, self.console, f"{self.folder.name}/checkpoints"
        with contextlib.ExitStack() as stack:

            def closing(thing: Any) -> Any:
                return stack.enter_context(contextlib.closing(thing))

            def open_outputs() -> None:
                write_record(self.folder.path, record)
                self.logs = closing(Logs(self.folder.path, done))
                self.writer = closing(CheckpointWriter(self.folder.path, record))
                self._finish_writing()

            signals = stack.enter_context(stop_requests())
            cluster.on_leader(open_outputs)
            feed = closing(Feed(self.plan.examples, config, done, signals))
            bar = closing(ProgressBar(console, done, config.steps))
            reporter = Reporter(config, self.logs, bar, feed, Health(config, console.print))
            profiler = stack.enter_context(contextlib.ExitStack())
            feed.fetch()
            step, stop = done, feed.settle()
            while step < config.steps and stop is None:
                step += 1
                if config.profile_steps and step == done + _PROFILE_AFTER + 1 and cluster.leads():
                    profiler.enter_context(jax.profiler.trace(self.folder.path))
                stop = self._step(step, feed, reporter)
                if step == done + _PROFILE_AFTER + config.profile_steps:
                    jax.block_until_ready(self.trainer.state)
                    profiler.close()
            best = cluster.on_leader(self._finish_writing)
        late = {number for each in cluster.gather(sorted(signals)) for number in each}
        if late and stop is None:  # it came in the last step, and a search must still hear it
            stop = KeyboardInterrupt() if signal.SIGINT in late else Stopped()
        for name, count in reporter.counts.items():
            if count:
                console.print(f"{name.replace('_', ' ').capitalize()}: {count}")
        if step:
            console.print(f"Saved {saved}/{step}")
        if stop is not None:
            console.print(f"Stopped after step {step}. The same command resumes it.")
            raise stop
        if best != step:
            console.print(f"Best on validation: {saved}/{best}")

    def _step(self, step: int, feed: Feed, reporter: Reporter) -> BaseException | None:
        """One update, and whatever is due after it. Returns the reason to stop, if there is one."""
        config, trainer, last = self.config, self.trainer, step == self.config.steps
        batch, unreadable = feed.batch, feed.unreadable
        if not last:
            feed.fetch()
        norms = trainer.term_gradients(batch) if due(step, config.term_gradients_every) else {}
        scalars, pictures = trainer.advance(batch)
        # The previous step is read only now that this one is queued, so the device never idles.
        reporter.flush()
        reporter.pending = (step, scalars | norms, unreadable)
        stop = None if last else feed.settle()
        if self.writer:
            self.writer.check()

        scoring, scores = last or due(step, config.eval_every), {}
        if not (scoring or stop or due(step, config.checkpoint_every)):
            return None
        # Periodic checkpoints of a run that is going wrong would push out the good ones.
        if not (last or stop or math.isfinite(scalars["loss"] + scalars["gradient_norm"])):
            return None
        if scoring and stop is None:
            if self.logs:
                local = {name: np.asarray(p.addressable_data(0)) for name, p in pictures.items()}
                self.logs.pictures(step, {name: picture[0] for name, picture in local.items()})
            try:
                scores = self._validate(step)
            except Diverged:
                raise
            except (InputError, OSError) as error:  # training can go on without it
                self.console.print(f"step {step}: no validation. {describe(error)}")
        if last or stop or scores or due(step, config.checkpoint_every):
            reporter.flush(scores)  # first, so that no checkpoint is ahead of the log
            self._save(step, scores.get("val_abs_rel"))
        return stop

    def _validate(self, step: int) -> dict[str, float]:
        if self.plan.validation is None:
            return {}
        predictor = self.trainer.predictor()
        predictor.metric |= bool(self.plan.capture.metres)
        scores = validate(predictor, *self.plan.validation, step)
        self.console.print(
            "step {}: validation AbsRel {val_abs_rel:.4f} (blind control {val_blind_abs_rel:.4f}), "
            "delta1 {val_delta1:.3f}".format(step, **scores)
        )
        return scores

    def _save(self, step: int, abs_rel: float | None) -> None:
        arrays = cluster.whole((self.trainer.state, self.trainer.frozen))

        def save() -> None:
            assert self.writer
            self.writer.save(step, *arrays, abs_rel)
            if self.folder.publish:
                self._finish_writing()

        cluster.on_leader(save)

    def _finish_writing(self) -> int | None:
        """Waits until the folder is whole, in its bucket too. Returns the best checkpoint."""
        assert self.writer
        self.writer.wait()
        if self.folder.publish:
            self.folder.publish()
        return self.writer.best_step()
