"""Writing a pack. Its manifest comes last, so a half-written one never opens."""

import contextlib
import dataclasses
import hashlib
import json
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from array_record.python.array_record_module import ArrayRecordWriter

from jaxdepth.data.contents import combine, digest, fingerprints, probe
from jaxdepth.data.examples import resized_pairs
from jaxdepth.data.samples import Dataset, Labelled, NoVideo, Samples, remarks_of
from jaxdepth.data.sources.packed import (
    MANIFEST,
    TRIPLETS,
    VERSION,
    read_manifest,
    shard_name,
)
from jaxdepth.data.sources.rgbd.sequence import RgbdSequence
from jaxdepth.formats.cameras import Capture
from jaxdepth.formats.sizes import Size
from jaxdepth.runtime.errors import InputError, explain
from jaxdepth.runtime.locations import in_bucket
from jaxdepth.runtime.writing import check_output_folder, whole_file, write_json

SHARD_EXAMPLES = 256
_BEGUN = "unfinished.json"  # says which pack the shards so far belong to
Track = Callable[[Iterable[Any], int], Iterable[Any]]


def pack(
    dataset: Dataset,
    spec: str,
    out: Path,
    size: Size,
    *,
    keep_shape: bool = False,
    overwrite: bool = False,
    track: Track = lambda items, total: items,
) -> dict[str, Any]:
    """Returns the manifest. Shards that an earlier call has finished are kept."""
    check_output_folder(out)
    tables, contents, capture = _tables(dataset, spec, size, keep_shape)
    entries: dict[str, Any] = {
        name: {
            "examples": len(each),
            "digest": digest(each.names),
            "contents": contents.get(name, {}),
        }
        for name, each in tables.items()
    }
    manifest: dict[str, Any] = {
        "format_version": VERSION,
        "height": size[0],
        "width": size[1],
        "keep_shape": keep_shape,
        "shard_examples": SHARD_EXAMPLES,
        "scoring": dataclasses.asdict(dataset.scoring),
        "cameras": {name: camera.to_json() for name, camera in capture.cameras.items()},
        "metres_from": capture.metres,
        "tables": entries,
    }
    identity = json.dumps([manifest, spec, [probe(each) for each in tables.values()]])
    manifest |= {"id": hashlib.sha256(identity.encode()).hexdigest()[:20], "source": spec}
    _claim(out, manifest["id"], overwrite)

    shards = [(n, s) for n, each in tables.items() for s in range(-(-len(each) // SHARD_EXAMPLES))]
    missing = [
        (name, shard) for name, shard in shards if not (out / shard_name(name, shard)).exists()
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        try:
            for name, shard in track(missing, len(missing)):
                _write_shard(tables[name], shard, out / shard_name(name, shard), pool)
        finally:
            pool.shutdown(cancel_futures=True)
    for name, entry in entries.items():
        entry["bytes"] = [
            (out / shard_name(*each)).stat().st_size for each in shards if each[0] == name
        ]
    manifest |= remarks_of(dataset)._asdict()
    write_json(out / MANIFEST, manifest)
    (out / _BEGUN).unlink()
    return manifest


def _tables(
    dataset: Dataset, spec: str, size: Size, keep_shape: bool
) -> tuple[dict[str, Samples[Any]], dict[str, dict[str, str]], Capture]:
    """Everything that a run could ask of the data, and the fingerprints of what it trains on."""
    tables: dict[str, Samples[Any]] = {}
    contents, capture = {}, Capture({})

    def fingerprint() -> dict[str, str]:
        return combine([fingerprints(dataset.contents())]) if hasattr(dataset, "contents") else {}

    if hasattr(dataset, "triplets"):
        with contextlib.suppress(NoVideo):
            tables[TRIPLETS], contents[TRIPLETS] = dataset.triplets(size), fingerprint()
            capture = dataset.capture(size) if hasattr(dataset, "capture") else capture
    if dataset.has_labels("train") or dataset.has_labels("all") or not tables:
        try:
            frames = dataset.labelled("train")
        except InputError as error:
            if not tables:
                raise
            warnings.warn(f"The pack holds video, but no training labels. {error}", stacklevel=1)
        else:
            tables["train"] = resized_pairs(
                frames, size, keep_shape, dataset.scoring, spec, indoors=True
            )
            contents["train"] = fingerprint()
            capture = dataset.capture(size) if isinstance(dataset, RgbdSequence) else capture
    for split in ("val", "test"):
        if dataset.has_labels(split):
            tables[split] = _as_arrays(dataset.labelled(split))
    return tables, contents, capture


def _as_arrays(frames: Samples[Labelled]) -> Samples[Any]:
    return Samples(frames.names, lambda index: frames[index]._asdict())


def _claim(out: Path, identity: str, overwrite: bool) -> None:
    """Leaves `out` marked as this pack in the making, with no shard of any other."""
    marks = [out / name for name in (MANIFEST, _BEGUN)]
    shards = list(out.glob("*-[0-9][0-9][0-9][0-9][0-9].array_record")) if out.exists() else []
    if present := [mark for mark in marks if mark.exists()] or shards:
        try:
            same = present[0] in marks and read_manifest(present[0]).get("id") == identity
        except InputError:
            same = False
        if not (same or overwrite):
            raise InputError(
                f"{present[0]} belongs to other data, or to a pack of another size. Nothing was "
                "written. Name another folder, or add --overwrite."
            )
        marks[0].unlink(missing_ok=True)
        if not same:
            for shard in shards:
                shard.unlink()
    write_json(marks[1], {"format_version": VERSION, "id": identity})


def _write_shard(examples: Samples[Any], shard: int, file: Path, pool: ThreadPoolExecutor) -> None:
    def encoded(index: int) -> bytes:
        return safetensors.numpy.save(
            {k: np.asarray(v, order="C") for k, v in examples[index].items()}
        )

    places = range(len(examples))[shard * SHARD_EXAMPLES : (shard + 1) * SHARD_EXAMPLES]
    with whole_file(file) as draft, tempfile.TemporaryDirectory(prefix="jaxdepth-") as scratch:
        local = Path(scratch, file.name) if in_bucket(file) else draft
        try:
            writer = ArrayRecordWriter(str(local), "group_size:1,uncompressed")  # zstd saves 14%
            writer.write(json.dumps([examples.names[index] for index in places]).encode())
            for record in pool.map(encoded, places):
                writer.write(record)
            writer.close()
        except RuntimeError as error:
            raise InputError(f"Cannot write {file}: {explain(error)}") from error
        if local is not draft:
            draft.write_bytes(local.read_bytes())
