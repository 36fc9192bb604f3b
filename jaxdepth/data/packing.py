"""Writing a pack. Its manifest comes last, so a half-written one never opens."""

import dataclasses
import hashlib
import json
import math
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from array_record.python.array_record_module import ArrayRecordWriter

from jaxdepth.data.example import BUILT_IN_KINDS
from jaxdepth.data.fingerprints import fingerprints, sample_means
from jaxdepth.data.labelled import training_frames
from jaxdepth.data.needs import Needs
from jaxdepth.data.reader import ALL, NoVideo, Reader
from jaxdepth.data.source import Remarks, Source
from jaxdepth.data.sources.packed import MANIFEST, TRIPLETS, VERSION, read_manifest, shard_name
from jaxdepth.data.specs import open_input
from jaxdepth.runtime.errors import InputError, explain
from jaxdepth.runtime.locations import in_bucket, location
from jaxdepth.runtime.logs import get_logger
from jaxdepth.runtime.progress import track
from jaxdepth.runtime.settings import check
from jaxdepth.runtime.writing import check_output_folder, whole_file, write_json

log = get_logger(__name__)
SHARD_EXAMPLES = 256
_UNFINISHED = "unfinished.json"  # says which pack the shards so far belong to
_TRAINING_TABLES = (TRIPLETS, "train")

Manifest = dict[str, Any]


def pack(
    spec: Any,
    out: str | Path,
    *,
    height: int,
    width: int,
    keep_shape: bool = False,
    flow: bool = False,
    video_examples: int = 0,
    overwrite: bool = False,
) -> Manifest:
    """Write a data set as ready examples in a few large files, to train on as `packed:OUT`.

    A call that was stopped goes on where it was when it is repeated.

    Args:
        spec: a data spec, or an object of your own.
        out: the pack's folder, which may be in a bucket.
        height: of the size to train at.
        width: of the size to train at.
        keep_shape: as the run's setting. Labelled images then cover that size.
        flow: whether video gets the labels that the `flow` term needs.
        video_examples: as `data.video_examples`.
        overwrite: whether to replace a pack of other data, or of another size.

    Returns:
        The pack's manifest, which lists its tables and the remarks on its data.

    Example:
        >>> pack("kitti:/data/kitti", "kitti-pack", height=192, width=640)
    """
    if height <= 0 or width <= 0:
        raise InputError("Give the size to train at, such as height=192 width=640.")
    check("data.video_examples", video_examples)
    folder = location(out) if isinstance(out, str) else out
    data = open_input(spec)
    if data.reader.packing:
        raise InputError(
            f"{data.name} is a pack already. Pack its source, {data.reader.packing.spec}."
        )
    check_output_folder(folder)

    fields = {"frames", "travel", "flow_depth"} if flow else {"frames", "travel"}
    needs = Needs(
        (height, width), frozenset(fields), keep_shape=keep_shape, video_examples=video_examples
    )
    tables = _choose_tables(data.reader, data.name, needs)
    manifest = _describe(data.reader, data.name, needs, tables)
    _claim_folder(folder, manifest, overwrite)
    _write_missing_shards(tables, folder)

    remarks = Remarks()
    for name, source in tables.items():
        files = [folder / shard_name(name, shard) for shard in _shards_of(source)]
        manifest["tables"][name]["bytes"] = [file.stat().st_size for file in files]
        remarks = remarks.joined(source.remarks)
    manifest |= remarks._asdict()
    write_json(folder / MANIFEST, manifest)
    (folder / _UNFINISHED).unlink()
    for problem in remarks.problems:
        log.warning(problem)
    for note in remarks.notes:
        log.info(note)
    return manifest


def _choose_tables(reader: Reader, name: str, needs: Needs) -> dict[str, Source]:
    """Return everything that a run could ask of the data."""
    tables = {}
    try:
        tables[TRIPLETS] = reader.triplets(needs)
    except NoVideo:
        tables["train"] = training_frames(reader, name, needs)[0]
    else:
        if reader.has_labels("train") or reader.has_labels(ALL):
            try:
                tables["train"] = training_frames(reader, name, needs)[0]
            except InputError as error:
                log.warning(f"The pack holds video, but no training labels. {error}")
    for split in ("val", "test"):
        if reader.has_labels(split):
            tables[split] = reader.labelled(split)
    return tables


def _describe(reader: Reader, name: str, needs: Needs, tables: dict[str, Source]) -> Manifest:
    """Return the manifest, as far as it is known before the shards are written."""
    training = tables.get(TRIPLETS) or tables["train"]
    manifest: Manifest = {
        "format_version": VERSION,
        "source": name,
        "height": needs.size[0],
        "width": needs.size[1],
        "keep_shape": needs.keep_shape,
        "shard_examples": SHARD_EXAMPLES,
        "scoring": dataclasses.asdict(reader.scoring),
        "cameras": {name: camera.to_json() for name, camera in training.cameras.items()},
        "metres_from": training.metres_from,
        "custom_fields": reader.has_custom_fields,
        "tables": {name: _describe_table(name, source) for name, source in tables.items()},
    }
    means = [sample_means(source) for source in tables.values()]
    manifest["id"] = hashlib.sha256(json.dumps([manifest, means]).encode()).hexdigest()[:20]
    return manifest


def _describe_table(name: str, source: Source) -> dict[str, Any]:
    contents = source.identity() if name in _TRAINING_TABLES else None
    kinds = source[0].kinds
    return {
        "examples": len(source),
        "digest": source.names_digest(),
        "contents": fingerprints(contents or {}),
        "kinds": {
            field: kind.value for field, kind in kinds.items() if kind != BUILT_IN_KINDS.get(field)
        },
    }


def _claim_folder(folder: Path, manifest: Manifest, overwrite: bool) -> None:
    """Mark the folder as holding this pack in the making, and remove the shards of any other."""
    markers = [file for file in (folder / MANIFEST, folder / _UNFINISHED) if file.exists()]
    shards = []
    if folder.exists():
        shards = list(folder.glob("*-[0-9][0-9][0-9][0-9][0-9].array_record"))
    if markers or shards:
        earlier = _read_marker(markers[0]) if markers else {}
        is_same_pack = earlier.get("id") == manifest["id"]
        if not (is_same_pack or overwrite or _is_older_version(earlier, manifest)):
            raise InputError(
                f"{(markers or shards)[0]} belongs to other data, or to a pack of another size. "
                "Nothing was written. Name another folder, or add --overwrite."
            )
        (folder / MANIFEST).unlink(missing_ok=True)
        if not is_same_pack:
            for shard in shards:
                shard.unlink()
    write_json(folder / _UNFINISHED, {"format_version": VERSION, "id": manifest["id"]})


def _read_marker(file: Path) -> Manifest:
    try:
        return read_manifest(file)
    except InputError:
        return {}


def _is_older_version(earlier: Manifest, manifest: Manifest) -> bool:
    """Return whether an earlier release made a pack with the same command, from the same data."""

    def summary(described: Manifest) -> list[Any]:
        settings = [described.get(key) for key in ("source", "height", "width", "keep_shape")]
        tables = described.get("tables", {}).values()
        return [settings, [(table["digest"], table["contents"]) for table in tables]]

    is_older = earlier.get("format_version", VERSION) < VERSION
    return is_older and summary(earlier) == summary(manifest)


def _shards_of(source: Source) -> range:
    return range(math.ceil(len(source) / SHARD_EXAMPLES))


def _write_missing_shards(tables: dict[str, Source], folder: Path) -> None:
    missing = []
    for name, source in tables.items():
        for shard in _shards_of(source):
            file = folder / shard_name(name, shard)
            if not file.exists():
                missing.append((source, shard, file))
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        for source, shard, file in track(missing, "Packing"):
            _write_shard(source, shard, file, pool)
    finally:
        pool.shutdown(cancel_futures=True)


def _write_shard(source: Source, shard: int, file: Path, pool: ThreadPoolExecutor) -> None:
    def encode(index: int) -> bytes:
        arrays = {name: np.asarray(values, order="C") for name, values in source[index].items()}
        return safetensors.numpy.save(arrays)

    indices = range(len(source))[shard * SHARD_EXAMPLES : (shard + 1) * SHARD_EXAMPLES]
    with whole_file(file) as draft, tempfile.TemporaryDirectory(prefix="jaxdepth-") as scratch:
        local = Path(scratch, file.name) if in_bucket(file) else draft  # the writer needs a disk
        try:
            writer = ArrayRecordWriter(str(local), "group_size:1,uncompressed")  # zstd saves 14%
            writer.write(json.dumps([source.names[index] for index in indices]).encode())
            for record in pool.map(encode, indices):
                writer.write(record)
            writer.close()
        except RuntimeError as error:
            raise InputError(f"Cannot write {file}: {explain(error)}") from error
        if local is not draft:
            draft.write_bytes(local.read_bytes())
