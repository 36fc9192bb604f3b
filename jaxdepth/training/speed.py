"""How fast a recipe's step and its loader are on these devices, and whether the step is right."""

import contextlib
import math
import resource
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxdepth.data.mixture import Mixture
from jaxdepth.kernels import dispatch
from jaxdepth.runtime import cluster
from jaxdepth.training.config.schema import Settings
from jaxdepth.training.plan import Plan, Specs, check_batch_size, plan_data
from jaxdepth.training.starting import prepared
from jaxdepth.training.trainer import Trainer

_SECONDS = 5.0  # for each timing
_LOSS, _GRADIENT = 1e-3, 5e-2  # rounding moves a few pixels across a kink, and so a small gradient


def measure(config: ConfigDict, data: Specs | None, say: Callable[[str], None]) -> dict[str, Any]:
    """Every process must call it. Pretrained weights are not needed, so none are fetched."""
    devices, settings = cluster.all_devices(), cluster.together(lambda: prepared(config))
    check_batch_size(settings, len(devices))
    random = {f"{part}.weights": "random" for part in ("encoder", "pose", "teacher")}
    settings = settings.changed(
        random | {"eval_every": 0, "encoder.cache": False, "teacher.cache": False}
    )
    plan = cluster.together(lambda: plan_data(settings, data or "synthetic"))
    run = plan.settings.run
    say(f"Compiling the step for {dispatch.describe(devices)}.")
    trainer = Trainer(plan.settings, devices, shares=plan.shares, say=say)
    with contextlib.closing(_stream(plan, cluster.share(), len(devices))) as stream:
        batch = trainer.place(next(stream))
        loading = (
            _seconds(lambda: next(stream), warm=4 * max(settings.data.workers, 1)) if data else 0
        )
    compiling = _timed(lambda: jax.block_until_ready(trainer.advance(batch)[0]))
    step = _seconds(lambda: trainer.advance(batch), trainer.wait)
    figures = {
        "devices": dispatch.describe(devices),
        "dtype": dispatch.precision(run.dtype, devices),
        "batch_size": run.batch_size,
        "height": run.height,
        "width": run.width,
        "first_step_seconds": compiling,
        "step_seconds": step,
        "examples_per_second": run.batch_size / step,
        "peak_memory_bytes": max(cluster.gather(_peak_memory())),
    }
    if data:
        figures["loader_examples_per_second"] = run.batch_size / loading
        figures["limit"] = "loader" if loading > step else "step"
    del trainer, batch
    say("Comparing a small step with plain JAX on the CPU.")
    return figures | _agreement(plan.settings, devices)


def _stream(plan: Plan, share: tuple[int, int], devices: int) -> Mixture:
    loader, examples = plan.settings.data, [source.examples for source in plan.sources]
    options: dict[str, Any] = {"threads": loader.threads, "workers": loader.workers}
    return Mixture(
        examples, plan.shares, seed=0, share=share, devices=devices, crop=plan.crop, **options
    )


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _seconds(
    work: Callable[[], object], wait: Callable[[], object] = lambda: None, warm: int = 1
) -> float:
    """For each call, in the slowest process. The first calls use up whatever was read ahead."""

    def mean(count: int) -> float:
        def calls() -> None:
            for _ in range(count):
                work()
            wait()

        return max(cluster.gather(_timed(calls))) / count

    mean(warm)
    return mean(min(max(math.ceil(_SECONDS / mean(warm)), 3), 200))


def _peak_memory() -> int:
    """Of the fullest device. A CPU's is that of the process, libraries and compiler included."""
    if all(statistics := [device.memory_stats() for device in jax.local_devices()]):
        return max(each["peak_bytes_in_use"] for each in statistics)
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _agreement(settings: Settings, devices: Sequence[jax.Device]) -> dict[str, Any]:
    """The step as `train` runs it, in float32 and on small images, against the plain formulas."""
    try:
        cpu = jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves it out
        return {"agrees": None}
    count = max(len(devices), 2)
    small = {"height": 64, "width": 96, "batch_size": count, "accumulate": 1, "dtype": "float32"}
    plain = {"data.subset": 0, "data.holdout": 0, "data.workers": 0, "keep_shape": False}
    plan = plan_data(settings.changed(small | plain), "synthetic")
    trainer = Trainer(plan.settings, devices, say=lambda _: None)
    arguments = (trainer.state, *cluster.whole((trainer.frozen, trainer.constants)))
    state, frozen, constants = jax.device_put(jax.device_get(arguments), cpu, may_alias=False)
    with jax.default_matmul_precision("highest"):
        whole = next(_stream(plan, (0, 1), 1))
        expected, theirs, _ = jax.block_until_ready(
            jax.jit(trainer.pure_step)(state, frozen, whole, constants)
        )
        ours, _ = trainer.advance(next(_stream(plan, cluster.share(), len(devices))))
    # After one step, Adam's first moment is a tenth of the gradient.
    found, wanted = jax.device_get((trainer.state.mu, expected.mu))
    gap = math.hypot(*(float(np.linalg.norm(found[name] - wanted[name])) for name in wanted))
    gradient = gap / math.hypot(*(float(np.linalg.norm(each)) for each in wanted.values()))
    loss = abs(float(ours["loss"]) / float(theirs["loss"]) - 1)
    agrees = all(cluster.gather(loss < _LOSS and gradient < _GRADIENT))
    return {"agrees": agrees, "loss_difference": loss, "gradient_difference": gradient}
