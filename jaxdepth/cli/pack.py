"""`jaxdepth pack`."""

from argparse import Namespace

import jaxdepth
from jaxdepth.cli.output import tracker
from jaxdepth.data.packing import pack
from jaxdepth.data.samples import remarks_of
from jaxdepth.data.sources.packed import Packed
from jaxdepth.data.sources.rgbd.sequence import RgbdSequence
from jaxdepth.data.sources.video.options import Preparation
from jaxdepth.data.sources.video.reader import Video
from jaxdepth.data.specs import open_dataset
from jaxdepth.runtime.errors import InputError, unknown
from jaxdepth.runtime.settings import check, read
from jaxdepth.training.config.training import RunSettings

_KEYS = ("height", "width", "keep_shape", "loss.flow", "data.video_examples")


def run(arguments: Namespace) -> None:
    for override in arguments.overrides:
        if (key := override.partition("=")[0]) not in _KEYS:
            raise unknown("key", key, _KEYS)
    # That recipe's sides are 0.
    config = jaxdepth.recipe("video", ["data.video_examples=0", *arguments.overrides])
    wanted = read(RunSettings, {key: config[key] for key in _KEYS[:3]})
    if not (wanted.height and wanted.width):
        raise InputError("Give the size to train at, such as height=192 width=640.")
    if isinstance(dataset := open_dataset(arguments.data), Packed):
        raise InputError(f"{arguments.data} is a pack already. Pack its source, {dataset.source}.")
    if isinstance(dataset, Video | RgbdSequence):
        examples = config.data.video_examples
        check("data.video_examples", examples)
        dataset.prepare(Preparation(examples=examples, flow=bool(config.loss.flow)))
    manifest = pack(
        dataset,
        arguments.data,
        arguments.out,
        (wanted.height, wanted.width),
        keep_shape=wanted.keep_shape,
        overwrite=arguments.overwrite,
        track=tracker("Packing"),
    )
    for line in remarks_of(dataset).lines():
        print(line)
    for name, table in manifest["tables"].items():
        print(f"{name}: {table['examples']} examples, {sum(table['bytes']) / 1e6:.1f} MB")
    print(f"Train with --data packed:{arguments.out}")
