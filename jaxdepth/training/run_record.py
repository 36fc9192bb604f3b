"""A work folder's `config.json`, and whether a command may resume from it."""

import contextlib
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

import jaxdepth
from jaxdepth.data.contents import combine, digest, fingerprints, probe
from jaxdepth.data.examples import Source
from jaxdepth.data.sources.packed import Packed
from jaxdepth.formats.cameras import Camera
from jaxdepth.methods.degradation import IMITATED
from jaxdepth.models.depth import DepthKind
from jaxdepth.runtime import cluster
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.writing import write_json
from jaxdepth.storage.checkpoints import saved_steps
from jaxdepth.storage.formats import FORMAT_VERSION, read_record
from jaxdepth.training.config.recipes import flatten
from jaxdepth.training.config.schema import Settings
from jaxdepth.training.data_changes import source_changes
from jaxdepth.training.plan import Plan

# These leave the steps already taken valid. New `steps` stretch the rest of the schedule.
_MAY_CHANGE = (
    *("steps", "log_every", "eval_every", "checkpoint_every", "term_gradients_every"),
    *("profile_steps", "remat", "shard", "data.threads", "data.max_unreadable", "data.timeout"),
    *("data.may_change", "data.workers", "start_parts", "data.tracker", "teacher.model"),
)
_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy", "pillow")


def describe_model(settings: Settings, kind: DepthKind) -> dict[str, Any]:
    versions = {"jaxdepth": jaxdepth.__version__, "python": platform.python_version()}
    return {
        "format_version": FORMAT_VERSION,
        "settings": settings.recipe,
        "kind": kind,
        "metric": kind == "metric",
        "seen_corruptions": list(IMITATED) if settings.objective.settings.augment.degrade else [],
        "versions": versions | {name: metadata.version(name) for name in _PACKAGES},
    } | _origins(settings)


def _origins(settings: Settings) -> dict[str, Any]:
    """The models that it starts or learns from, whose licences pass on to it."""
    used = {k: v for k, v in (("start", settings.start), ("teacher", settings.teacher)) if v}
    licences = dict.fromkeys(each["licence"] for each in used.values())
    return used | {"licence": " ".join(licences).strip()} if used else {}


def describe_run(plan: Plan, *, contents: bool = False) -> dict[str, Any]:
    """The record of a run. It knows the examples by name, so the data folder is free to move.

    With `contents`, it also tells on a resume that they are still the same, and every process must
    call it.
    """
    first, *others = (
        {"train": each.spec, "examples": len(each.examples), "digest": digest(each.examples.names)}
        | ({"share": share} if len(plan.sources) > 1 else {})
        | (_describe_contents(each) if contents else {})
        for each, share in zip(plan.sources, plan.shares, strict=True)
    )
    val = plan.val_data if len(plan.val_data) > 1 else next(iter(plan.val_data), None)
    return describe_model(plan.settings, plan.kind) | {
        "metres_from": list(plan.capture.metres),
        "cameras": {name: camera.to_json() for name, camera in plan.capture.cameras.items()},
        "data": first | {"val": val} | ({"mixed_with": others} if others else {}),
    }


def _describe_contents(source: Source) -> dict[str, Any]:
    """Each process reads a share."""
    if isinstance(source.dataset, Packed):
        return {"contents": source.dataset.fingerprints(), "packed_from": source.dataset.source}
    if (contents := source.contents) is not None:
        parts = cluster.gather(cluster.together(lambda: fingerprints(contents, cluster.share())))
        return {"contents": combine(parts)}
    with contextlib.suppress(InputError, OSError):  # training skips and counts such an example
        return {"means": probe(source.examples)}
    return {}


def begun_record(workdir: Path) -> dict[str, Any] | None:
    """That of the run in this folder, if it has a checkpoint to resume from."""
    file = workdir / "config.json"
    return read_record(file) if file.exists() and saved_steps(workdir) else None


def resume_step(workdir: Path, record: dict[str, Any]) -> int:
    """The step to continue after, or 0. Raises if the folder holds something else."""
    file = workdir / "config.json"
    if not file.exists():
        for name in ("checkpoints", "metrics.jsonl"):
            if (workdir / name).exists():
                raise InputError(f"{workdir} has {name} but no config.json. Use another --workdir.")
        return 0
    stored, steps = read_record(file), saved_steps(workdir)
    if not {"settings", "data"} <= stored.keys():
        raise InputError(f"jaxdepth did not write {file}. Use another --workdir.")
    if not steps:
        return 0
    old, new = flatten(stored["settings"]), flatten(record["settings"])
    conflicts = [
        f"{key} was {old.get(key)} and is now {new.get(key)}"
        for key in sorted(old.keys() | new.keys())
        if key not in _MAY_CHANGE and old.get(key) != new.get(key)
    ]
    if stored.get("teacher", {}).get("digest") != record.get("teacher", {}).get("digest"):
        conflicts.append(f"teacher.model has other weights than {old['teacher.model']} had")
    if new["steps"] < steps[-1]:
        conflicts.append(f"steps is {new['steps']}, but it has reached step {steps[-1]}")
    conflicts += source_changes(stored["data"], record["data"], new["data.may_change"])
    if (options := stored.get("metres_from", [])) != record["metres_from"]:
        was, now = (" and ".join(each) or "nothing" for each in (options, record["metres_from"]))
        conflicts.append(f"metres came from {was} and now from {now}")
    for name, camera in record["cameras"].items():
        before, after = map(Camera.from_json, (stored.get("cameras", {}).get(name, camera), camera))
        if not np.allclose(before.at((1, 1)), after.at((1, 1)), atol=0.01):
            conflicts.append(f"the camera of {name} had {before}")
    if conflicts:
        raise InputError(
            f"Cannot resume {workdir}: {'; '.join(conflicts)}. "
            "Repeat the settings and the data in its config.json, or use another --workdir."
        )
    return steps[-1]


def write_record(workdir: Path, record: dict[str, Any]) -> None:
    write_json(workdir / "config.json", record)
