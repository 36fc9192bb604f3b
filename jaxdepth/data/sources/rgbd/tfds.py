"""A prepared TensorFlow Datasets folder with `image` and `depth`, read without TensorFlow."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from jaxdepth.data.samples import Labelled
from jaxdepth.data.sources.rgbd import folders, nyu
from jaxdepth.data.sources.rgbd.collection import ALL, Collection, Entry
from jaxdepth.formats.label_files import refuse_8_bit
from jaxdepth.formats.listing import visible
from jaxdepth.formats.units import metres_per_step
from jaxdepth.runtime.errors import InputError


def open_tfds(root: Path, *, unit: str = "", max_depth: str = "") -> Collection:
    """Float labels are metres unless `unit` says otherwise. Whole numbers need a unit."""
    builder = _builder(root)
    features = builder.info.features
    if not {"image", "depth"} <= set(features.keys()):
        raise InputError(f"{root} has the features {list(features.keys())}, not image and depth.")
    if not unit and np.dtype(features["depth"].np_dtype).kind != "f":
        raise InputError(f"{root} stores depth as whole numbers. State its unit: tfds:PATH,unit=mm")
    scale = np.float32(metres_per_step(unit or "m"))

    def read(source: Any, index: int) -> Labelled:
        example = source[index]
        refuse_8_bit(depth := np.squeeze(example["depth"]), root)
        return Labelled(example["image"], depth.astype(np.float32) * scale)

    is_nyu = builder.name == "nyu_depth_v2"  # whose `validation` is the official test set
    names, splits = {"validation": "test" if is_nyu else "val"}, {}
    for split in builder.info.splits:
        source = builder.as_data_source(split)
        splits[names.get(split, split)] = [
            Entry(f"{builder.name} {split} {index}", (), functools.partial(read, source, index))
            for index in range(len(source))
        ]
    splits = {ALL: splits["train"]} if splits.keys() == {"train"} else splits
    scoring = folders.scoring(max_depth) if max_depth or not is_nyu else nyu.SCORING
    return Collection(
        root,
        splits,
        scoring,
        layout="at least one example",
        hint=folders.unit_hint(float(scale)),
        stated_cap=is_nyu or bool(max_depth),
    )


def _builder(root: Path) -> Any:
    try:
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise InputError(f"tfds: needs the `tfds` extra of jaxdepth ({error}).") from error
    found = visible(root, "dataset_info.json") or visible(root, "*/dataset_info.json")
    if len(found) != 1:
        raise InputError(
            f"{root} holds {len(found)} prepared data sets. Name the folder of one, which has "
            "dataset_info.json, such as tensorflow_datasets/nyu_depth_v2/0.0.1."
        )
    builder = tfds.builder_from_directory(str(found[0].parent))
    if builder.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
        raise InputError(
            f"{root} is not in the ArrayRecord format, which random access needs. Prepare it with "
            "`tfds build --file_format=array_record`."
        )
    return builder
