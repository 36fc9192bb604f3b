"""What `jaxdepth pack` writes: a manifest, and tables of examples in ArrayRecord shards.

A shard's first record is the JSON list of its examples' names, and each further one is an example
in the safetensors format. Opening a pack reads the manifest alone.
"""

import functools
import json
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.numpy

from jaxdepth.data.samples import Labelled, NoVideo, Remarks, Samples, Scoring
from jaxdepth.formats.cameras import Camera, Capture
from jaxdepth.formats.sizes import Size
from jaxdepth.runtime.cache import cache_folder
from jaxdepth.runtime.errors import InputError, explain
from jaxdepth.runtime.locations import in_bucket
from jaxdepth.runtime.writing import whole_file

MANIFEST, VERSION = "pack.json", 1
TRIPLETS = "triplets"  # the other tables are labelled splits
_OPEN_SHARDS = 256
_MEND = "Copy the pack again, or delete that file and repeat `jaxdepth pack`."


def shard_name(table: str, number: int) -> str:
    return f"{table}-{number:05d}.array_record"


def read_manifest(file: Path) -> dict[str, Any]:
    try:
        manifest = json.loads(file.read_bytes())
        version = int(manifest["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged, or jaxdepth did not write it.") from error
    if version > VERSION:
        raise InputError(f"{file} has format version {version}. Upgrade jaxdepth.")
    return manifest


class Table(Sequence[str]):
    """As a sequence, it is the examples' names."""

    def __init__(self, folder: Path, name: str, manifest: dict[str, Any]) -> None:
        entry, self._folder, self._name = manifest["tables"][name], folder, name
        self._count, self._sizes, self.digest = entry["examples"], entry["bytes"], entry["digest"]
        self._each, self._id = manifest["shard_examples"], manifest["id"]
        self._reader = functools.lru_cache(_OPEN_SHARDS)(self._open)
        self._names = functools.lru_cache(4)(lambda shard: json.loads(self._record(shard, 0)))
        self._fetching = [threading.Lock() for _ in self._sizes]

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        shard, place = divmod(range(self._count)[index], self._each)
        return self._names(shard)[place]

    def read(self, index: int) -> dict[str, Any]:
        shard, place = divmod(index, self._each)
        return safetensors.numpy.load(self._record(shard, 1 + place))

    def problems(self) -> list[str]:
        present = {file.name: file for file in self._folder.iterdir()}
        found = []
        for shard, size in enumerate(self._sizes):
            if (name := shard_name(self._name, shard)) not in present:
                found.append(f"The shard {self._folder / name} is missing. {_MEND}")
            elif (actual := present[name].stat().st_size) != size:
                found.append(f"The shard {present[name]} has {actual} bytes, not {size}. {_MEND}")
        return found

    def _record(self, shard: int, place: int) -> bytes:
        try:
            return self._reader(shard).read([place])[0]
        except (RuntimeError, IndexError) as error:  # every record has a checksum
            file = self._folder / shard_name(self._name, shard)
            raise InputError(f"The shard {file} is damaged: {explain(error)} {_MEND}") from error

    def _open(self, shard: int) -> Any:
        from array_record.python.array_record_module import ArrayRecordReader

        file = self._folder / shard_name(self._name, shard)
        if in_bucket(file):  # its reader needs a file on the disk
            remote, file = file, cache_folder("packs") / self._id / file.name
            with self._fetching[shard]:
                if not file.exists():
                    content = remote.read_bytes()
                    if len(content) != self._sizes[shard]:
                        raise InputError(f"The shard {remote} is cut short. {_MEND}")
                    with whole_file(file) as draft:
                        draft.write_bytes(content)
        return ArrayRecordReader(str(file), "readahead_buffer_size:0,max_parallelism:0")


class Packed:
    """Training examples have the size that they were packed at, and other splits their own."""

    def __init__(self, folder: Path) -> None:
        if not (folder / MANIFEST).is_file():
            raise InputError(
                f"{folder} has no {MANIFEST}. If `jaxdepth pack` was stopped, repeat its command."
            )
        self._folder, self._manifest = folder, read_manifest(folder / MANIFEST)
        manifest, self._asked = self._manifest, set[str]()
        self.scoring = Scoring(**manifest["scoring"] | {"crop": tuple(manifest["scoring"]["crop"])})
        self.size: Size = (manifest["height"], manifest["width"])
        self.keep_shape, self.source = manifest["keep_shape"], manifest["source"]

    def triplets(self, size: Size) -> Samples[Any]:
        if TRIPLETS not in self._manifest["tables"]:
            raise NoVideo(f"{self._folder} holds single images, and this recipe learns from video.")
        return Samples(table := self._table(TRIPLETS), table.read)

    def capture(self, size: Size) -> Capture:
        cameras = {name: Camera.from_json(each) for name, each in self._manifest["cameras"].items()}
        return Capture(cameras, tuple(self._manifest["metres_from"]))

    def has_labels(self, split: str) -> bool:
        return split != TRIPLETS and split in self._manifest["tables"]

    def labelled(self, split: str) -> Samples[Labelled]:
        if not self.has_labels(split):
            raise InputError(f"{self._folder} has no labelled '{split}' split.")
        table = self._table(split)

        def read(index: int) -> Labelled:
            found = table.read(index)
            return Labelled(found["image"], found["depth"], bool(found["indoors"]))

        return Samples(table, read)

    def remarks(self) -> Remarks:
        return Remarks(self._manifest["problems"], self._manifest["notes"])

    def fingerprints(self) -> dict[str, Any]:
        """The source's own, so that a run can move from the source to its pack."""
        found: dict[str, str] = {}
        for name in ("train", TRIPLETS):
            if name in self._asked:
                found |= self._manifest["tables"][name]["contents"]
        return found

    def inspect(self) -> dict[str, Any]:
        """Reads every record."""
        splits, problems = {}, list(self._manifest["problems"])
        for name in self._manifest["tables"]:
            table, usable = Table(self._folder, name, self._manifest), 0
            problems += (missing := table.problems())
            for index in range(0 if missing else len(table)):
                try:
                    usable += bool(table.read(index))
                except InputError as error:
                    problems.append(str(error))
            splits[name] = {"listed": len(table), "usable": usable}
        return {
            "frames": sum(each["listed"] for each in splits.values()),
            "examples": next(iter(splits.values()))["usable"],
            "splits": splits,
            "problems": list(dict.fromkeys(problems)),
            "notes": self._manifest["notes"],
        }

    def _table(self, name: str) -> Table:
        table = Table(self._folder, name, self._manifest)
        if problems := table.problems():
            raise InputError(problems[0])
        self._asked.add(name)
        return table
