"""The training loop. Every process runs it, and the leading one writes and prints."""

import contextlib
import math
import signal
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from rich.console import Console

from jaxdepth.data.contents import digest
from jaxdepth.data.survey import checking_share
from jaxdepth.inference import familiarity
from jaxdepth.inference.loading import load_from_leader
from jaxdepth.inference.model import Model
from jaxdepth.kernels import dispatch
from jaxdepth.runtime import cluster
from jaxdepth.runtime.errors import Diverged, InputError, Stopped, describe
from jaxdepth.runtime.signals import stop_requests
from jaxdepth.storage.checkpoints import CheckpointWriter, checkpoint_record, is_intact
from jaxdepth.storage.workdir import Folder, locked, open_folder
from jaxdepth.training.config.schema import Settings
from jaxdepth.training.feed import Feed
from jaxdepth.training.health import Health
from jaxdepth.training.logs import Logs
from jaxdepth.training.plan import Plan, Specs, check_batch_size, plan_data
from jaxdepth.training.progress import ProgressBar
from jaxdepth.training.reporter import Reporter, due
from jaxdepth.training.run_record import (
    begun_record,
    describe_run,
    resume_step,
    write_record,
)
from jaxdepth.training.starting import prepared
from jaxdepth.training.trainer import Trainer
from jaxdepth.training.validation import validate

_PROFILE_AFTER = 2  # steps; the first ones compile and fill the caches


def train(
    config: ConfigDict, data: Specs, workdir: str | Path, *, val_data: Specs | None = None
) -> Model:
    """Trains on all devices, or resumes the run in `workdir`. Returns the last step's model.

    `data` is a spec, such as `kitti:PATH`, or a list of them for a mixture. On SIGTERM it saves and
    raises SystemExit(143), and on Ctrl-C, KeyboardInterrupt.
    """
    cluster.join()
    with open_folder(workdir) as folder:
        begun = cluster.on_leader(lambda: begun_record(folder.path))
        settings = cluster.together(lambda: prepared(config, begun))
        return train_in(folder, settings, data, val_data)


def train_in(folder: Folder, settings: Settings, data: Specs, val_data: Specs | None) -> Model:
    """`train`, for an open folder."""
    devices, run = cluster.all_devices(), settings.run
    check_batch_size(settings, len(devices))
    with checking_share(*cluster.share()):
        plan = cluster.together(lambda: plan_data(settings, data, val_data))
    for source in plan.sources:
        if len(set(cluster.gather(digest(source.examples.names)))) > 1:
            raise InputError(
                f"The processes find different examples in {source.spec}. Give all one copy."
            )
    record = describe_run(plan, contents=True)
    style: dict[str, Any] = dict.fromkeys(("markup", "highlight", "emoji"), False)
    console = Console(stderr=True, soft_wrap=True, quiet=not cluster.leads(), **style)

    with contextlib.ExitStack() as stack:

        def claim() -> int:
            stack.enter_context(locked(folder.path))
            return resume_step(folder.path, record)

        for line in plan.remarks.lines():
            console.print(line)
        newest = cluster.on_leader(claim)
        checkpoint = folder.path / "checkpoints" / str(newest)
        if newest == run.steps and cluster.on_leader(lambda: is_intact(checkpoint)):
            console.print(f"{folder.name} has already finished its {newest} steps.")
            stored = cluster.on_leader(lambda: checkpoint_record(checkpoint))
            known = {key: stored[key] for key in stored.keys() & {familiarity.KEY}}
            return load_from_leader(checkpoint, record | known)
        for line in plan.describe(len(devices)):
            console.print(line)
        dispatch.prepare(devices)
        trainer = Trainer(
            plan.settings, devices, shares=plan.shares, resuming=bool(newest), say=console.print
        )
        done = trainer.resume(folder.path, console.print) if newest else 0
        console.print(
            f"{f'Resuming after step {done}' if done else 'Training'} on "
            f"{sum(len(source.examples) for source in plan.sources)} examples, with "
            f"{dispatch.describe(devices)}, in {dispatch.precision(run.dtype, devices)}."
        )
        if not plan.validation:
            console.print("No validation: only the newest checkpoints are kept.")
        _Loop(plan, record, trainer, folder, console).run(done)
        return trainer.model(record)


class _Loop:
    def __init__(
        self, plan: Plan, record: dict[str, Any], trainer: Trainer, folder: Folder, console: Console
    ) -> None:
        self.plan, self.record, self.trainer = plan, record, trainer
        self.folder, self.console = folder, console
        self.logs: Logs | None = None
        self.writer: CheckpointWriter | None = None

    def run(self, done: int) -> None:
        run, console, saved = (
            self.plan.settings.run,
            self.console,
            f"{self.folder.name}/checkpoints",
        )
        with contextlib.ExitStack() as stack:

            def closing(thing: Any) -> Any:
                return stack.enter_context(contextlib.closing(thing))

            def open_outputs() -> None:
                write_record(self.folder.path, self.record)
                self.logs = closing(Logs(self.folder.path, done))
                upload = self.folder.mirror.start_upload if self.folder.mirror else None
                self.writer = closing(CheckpointWriter(self.folder.path, self.record, upload))
                self._finish_writing()

            examples = self.trainer.examples(self.plan.sources)
            signals = stack.enter_context(stop_requests())
            cluster.on_leader(open_outputs)
            feed = closing(Feed(self.plan, examples, done, signals))
            bar = closing(ProgressBar(console, done, run.steps))
            reporter = Reporter(
                run, self.logs, bar, feed, Health(self.plan.settings, console.print)
            )
            profiler = stack.enter_context(contextlib.ExitStack())
            step, stop = done, feed.begin()
            while step < run.steps and stop is None:
                step += 1
                if run.profile_steps and step == done + _PROFILE_AFTER + 1 and cluster.leads():
                    profiler.enter_context(jax.profiler.trace(self.folder.path))
                stop = self._step(step, feed, reporter)
                if step == done + _PROFILE_AFTER + run.profile_steps:
                    self.trainer.wait()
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
        run, trainer = self.plan.settings.run, self.trainer
        last = step == run.steps
        batch, unreadable = feed.take()
        norms = trainer.term_gradients(batch) if due(step, run.term_gradients_every) else {}
        scalars, pictures = trainer.advance(batch)
        feed.place_next(trainer.place)  # while this step runs
        # The previous step is read only now that this one is queued, so the device never idles.
        reporter.flush()
        reporter.pending = (step, scalars | norms, unreadable)
        stop = None if last else feed.settle()
        if self.writer:
            self.writer.check()
        if self.folder.mirror:
            self.folder.mirror.check()

        scoring, scores = last or due(step, run.eval_every), {}
        if not (scoring or stop or due(step, run.checkpoint_every)):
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
        if last and self.plan.kind == "metric":
            self._describe_images(feed.last_images)
        if last or stop or scores or due(step, run.checkpoint_every):
            reporter.flush(scores)  # first, so that no checkpoint is ahead of the log
            self._save(step, scores.get("val_abs_rel"))
        return stop

    def _validate(self, step: int) -> dict[str, float]:
        if not self.plan.validation:
            return {}
        return validate(self.trainer.model(self.record), self.plan, step, self.console.print)

    def _describe_images(self, images: Iterable[np.ndarray]) -> None:
        model = self.trainer.model(self.record)
        found = [each.descriptor for each in model.outputs(map(model.resized, images))]
        self.record |= cluster.gather(familiarity.summary(np.array(found)))[0]

    def _save(self, step: int, abs_rel: float | None) -> None:
        items = self.trainer.items()

        def save() -> None:
            assert self.writer
            self.writer.save(step, items, abs_rel, self.record)

        cluster.on_leader(save)

    def _finish_writing(self) -> int | None:
        """Waits until the folder is whole, in its bucket too. Returns the best checkpoint."""
        assert self.writer
        self.writer.wait()
        if self.folder.mirror:
            self.folder.mirror.publish()
        return self.writer.best_step()
