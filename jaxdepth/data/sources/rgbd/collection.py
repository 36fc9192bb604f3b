"""What the RGB-D readers share: splits of entries, their checks, and `inspect`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdepth.data.contents import Contents
from jaxdepth.data.samples import Labelled, NoVideo, Remarks, Samples, Scoring, Triplet
from jaxdepth.data.survey import beyond_cap, cap_remarks, find_problems, summarise_labels
from jaxdepth.formats.images import check_image, read_image
from jaxdepth.formats.label_files import header
from jaxdepth.formats.labels import checked
from jaxdepth.formats.sizes import Size
from jaxdepth.runtime.errors import InputError, explain
from jaxdepth.runtime.locations import location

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

    def load(self, cap: float, hint: str) -> Labelled:
        try:
            return checked(self.read(), self.source, cap, hint)
        except InputError:
            raise
        except Exception as error:  # h5py, SciPy and TFDS raise many kinds for a damaged file
            raise InputError(f"Cannot read {self.source}: {explain(error)} Restore it.") from error

    def check_files(self) -> None:
        for file in self.files:
            if not file.is_file():
                others = ", ".join(str(other) for other in self.files if other != file)
                raise InputError(
                    f"{file} is missing. It is the partner of {others}: restore it, or remove both."
                )
            if file.suffix.lower() in (".png", ".jpg", ".jpeg"):
                check_image(file)


def entry_name(root: Path, image: Path) -> str:
    return (image.relative_to(root) if image.is_relative_to(root) else image).as_posix()


def pair(
    root: Path, image: Path, depth: Path, decode: Callable[[Path], Float[np.ndarray, "h w"]]
) -> Entry:
    """An image file, and a label file that `decode` turns into metres."""
    return Entry(
        entry_name(root, image), (image, depth), lambda: Labelled(read_image(image), decode(depth))
    )


class Collection:
    """A data set from its splits. `read_list` lets `--split` take a file.

    With no `layout` to ask for, it may be empty. `notes` say what the reader left out, and may
    grow. `hint` helps with an implausible label.
    """

    def __init__(
        self,
        root: Path,
        splits: Mapping[str, Sequence[Entry]],
        scoring: Scoring,
        *,
        layout: str,
        aliases: Mapping[str, str] | None = None,
        read_list: Callable[[Path], Sequence[Entry]] | None = None,
        notes: Sequence[str] = (),
        hint: str = "",
        stated_cap: bool = True,
    ) -> None:
        self._notes, self._hint, self._stated_cap = notes, hint, stated_cap
        self._asked: dict[str, tuple[Sequence[Entry], Remarks]] = {}
        self.root, self.scoring, self._read_list = root, scoring, read_list
        self._splits = {name: entries for name, entries in splits.items() if entries}
        if layout and not self._splits:
            raise InputError(f"{root} holds no frames. It must hold {layout}.")
        unsplit = dict.fromkeys(("train", "val", "test"), ALL)
        self._aliases = unsplit if ALL in self._splits else aliases or {}

    def triplets(self, size: Size) -> Samples[Triplet]:
        raise NoVideo(
            f"{self.root} holds single images with depth, and this recipe learns from video. "
            "Use the recipe `regression_dinov2` or `regression`."
        )

    def labelled(self, split: str) -> Samples[Labelled]:
        entries = self._entries(split)
        readable: set[tuple[object, ...]] = set()

        def check(entry: Entry) -> None:
            """Decoding one frame for each kind of header finds every wrong bit depth and shape."""
            entry.check_files()
            if (headers := tuple(map(header, entry.files))) not in readable:
                self._load(entry)
                readable.add(headers)

        if problems := find_problems(entries, check):
            raise InputError(
                f"{problems[0]}\n{len(problems)} of the {len(entries)} frames of the '{split}' "
                "split cannot be used. `jaxdepth inspect` lists every problem."
            )
        frames = Samples(
            [entry.name for entry in entries], lambda index: self._load(entries[index])
        )
        share = float(np.mean([beyond_cap(f, self.scoring) for f in frames.at_most(_PROBED)]))
        where = f"{min(len(frames), _PROBED)} sampled frames of {self.root}"
        self._asked[split] = entries, cap_remarks(share, self.scoring, where, self._stated_cap)
        return frames

    def state_cap(self, scoring: Scoring) -> None:
        self.scoring, self._stated_cap = scoring, True

    def remarks(self) -> Remarks:
        found = [remarks for _, remarks in self._asked.values()]
        notes = [*self._notes, *(note for each in found for note in each.notes)]
        return Remarks([p for each in found for p in each.problems], list(dict.fromkeys(notes)))

    def contents(self) -> Contents:
        """A file that holds both an image and its label counts among the labels."""
        files = [entry.files for entry in self._asked["train"][0]]
        labels = dict.fromkeys(file for each in files for file in each[1:] or each)
        return {"images": [each[0] for each in files if each[1:]], "labels": [*labels]}

    def has_labels(self, split: str) -> bool:
        return split in self._splits

    def inspect(self) -> dict[str, Any]:
        splits, problems, notes = {}, [], list(self._notes)
        for name, entries in self._splits.items():
            where = f"the '{name}' split of {self.root}"
            splits[name], found = summarise_labels(
                entries, Entry.check_files, self._load, self.scoring, where
            )
            share = splits[name].get("beyond_cap", 0)
            capped = cap_remarks(share, self.scoring, where, self._stated_cap)
            problems += [*found, *capped.problems]
            notes += capped.notes
        names = {entry.name for entries in self._splits.values() for entry in entries}
        return {
            "frames": len(names),
            "examples": splits.get(self._aliases.get("train", "train"), {}).get("usable", 0),
            "splits": splits,
            "problems": list(dict.fromkeys(problems)),
            "notes": notes,
        }

    def _load(self, entry: Entry) -> Labelled:
        return entry.load(self.scoring.max_depth, self._hint)

    def _entries(self, split: str) -> Sequence[Entry]:
        if (name := self._aliases.get(split, split)) in self._splits:
            return self._splits[name]
        if self._read_list and location(split).is_file():
            return self._read_list(location(split))
        if self._read_list and Path(split).suffix:
            raise InputError(f"The list {split} does not exist.")
        held = ", ".join(self._splits) or "frames without depth"
        hint = " To validate on training frames, set data.holdout." if split == "val" else ""
        raise InputError(f"{self.root} has no '{split}' split, only: {held}.{hint}")
