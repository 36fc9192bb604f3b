"""What the RGB-D readers share: splits of entries, their checks, and `inspect`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdepth.data.images import check_image, read_image
from jaxdepth.data.labels import checked, header
from jaxdepth.data.samples import Labelled, Samples, Scoring, Size, Triplet
from jaxdepth.data.survey import find_problems, summarise_labels
from jaxdepth.errors import InputError
from jaxdepth.locations import location

ALL = "all"  # the only split of a data set that has none
INDOORS = Scoring(max_depth=10.0, align="none", interpolate="depth")
_PROBED = 8  # frames of a split that are decoded as soon as it is asked for


class Entry(NamedTuple):
    """One frame, not yet read."""

    name: str  # stays the same when the data moves
    files: tuple[Path, ...]
    read: Callable[[], Labelled]

    @property
    def source(self) -> str:
        return " and ".join(map(str, self.files)) or self.name

    def load(self) -> Labelled:
        try:
            return checked(self.read(), self.source)
        except InputError:
            raise
        except Exception as error:  # h5py, SciPy and TFDS raise many kinds for a damaged file
            raise InputError(f"Cannot read {self.source}: {error!r}") from error

    def check_files(self) -> None:
        for file in self.files:
            if not file.is_file():
                others = ", ".join(str(other) for other in self.files if other != file)
                raise InputError(
                    f"{file} is missing. It is the partner of {others}: restore it, or remove both."
                )
            if file.suffix.lower() in (".png", ".jpg", ".jpeg"):
                check_image(file)


def pair(
    root: Path, image: Path, depth: Path, decode: Callable[[Path], Float[np.ndarray, "h w"]]
) -> Entry:
    """An image file, and a label file that `decode` turns into metres."""
    name = image.relative_to(root) if image.is_relative_to(root) else image
    return Entry(
        name.as_posix(), (image, depth), lambda: Labelled(read_image(image), decode(depth))
    )


class Collection:
    """A data set from its splits. `read_list` lets `--split` take a file."""

    def __init__(
        self,
        root: Path,
        splits: Mapping[str, Sequence[Entry]],
        scoring: Scoring,
        *,
        layout: str,
        aliases: Mapping[str, str] | None = None,
        read_list: Callable[[Path], Sequence[Entry]] | None = None,
    ) -> None:
        self.root, self.scoring, self._read_list = root, scoring, read_list
        self._splits = {name: entries for name, entries in splits.items() if entries}
        if not self._splits:
            raise InputError(f"{root} holds no frames. It must hold {layout}.")
        unsplit = dict.fromkeys(("train", "val", "test"), ALL)
        self._aliases = unsplit if ALL in self._splits else aliases or {}

    def triplets(self, size: Size) -> Samples[Triplet]:
        raise InputError(
            f"{self.root} holds single images with depth, and this recipe learns from video. "
            "Use the recipe `regression_dinov2` or `regression`."
        )

    def labelled(self, split: str) -> Samples[Labelled]:
        entries = self._entries(split)
        sound: set[tuple[object, ...]] = set()

        def check(entry: Entry) -> None:
            """Decoding one frame for each kind of header finds every wrong bit depth and shape."""
            entry.check_files()
            if (headers := tuple(map(header, entry.files))) not in sound:
                entry.load()
                sound.add(headers)

        if problems := find_problems(entries, check):
            raise InputError(
                f"{problems[0]}\n{len(problems)} of the {len(entries)} frames of the '{split}' "
                "split cannot be used. `jaxdepth inspect` lists every problem."
            )
        frames = Samples([entry.name for entry in entries], lambda index: entries[index].load())
        list(frames.at_most(_PROBED))
        return frames

    def has_labels(self, split: str) -> bool:
        return split in self._splits

    def inspect(self) -> dict[str, Any]:
        splits, problems = {}, []
        for name, entries in self._splits.items():
            splits[name], found = summarise_labels(
                entries, Entry.check_files, Entry.load, f"the '{name}' split of {self.root}"
            )
            problems += found
        names = {entry.name for entries in self._splits.values() for entry in entries}
        return {
            "frames": len(names),
            "examples": splits.get(self._aliases.get("train", "train"), {}).get("usable", 0),
            "splits": splits,
            "problems": list(dict.fromkeys(problems)),
        }

    def _entries(self, split: str) -> Sequence[Entry]:
        if (name := self._aliases.get(split, split)) in self._splits:
            return self._splits[name]
        if self._read_list and location(split).is_file():
            return self._read_list(location(split))
        hint = " To validate on training frames, set data.holdout." if split == "val" else ""
        raise InputError(
            f"{self.root} has no '{split}' split, only: {', '.join(self._splits)}.{hint}"
        )
