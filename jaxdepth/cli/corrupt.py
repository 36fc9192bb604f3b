"""`jaxdepth corrupt`."""

from argparse import Namespace

from jaxdepth.cli.output import tracker
from jaxdepth.evaluation.benchmark import Benchmark
from jaxdepth.evaluation.corruptions.writing import write_frames


def run(arguments: Namespace) -> None:
    chosen = {"corruptions": arguments.corruptions, "severities": arguments.severities}
    benchmark = Benchmark(arguments.data, arguments.split, **chosen)
    frames, conditions = benchmark.frames, benchmark.conditions
    tracked = tracker("Writing")(frames)
    corrupter, out = benchmark.corrupter, arguments.out
    write_frames(frames.names, tracked, conditions, corrupter, out, arguments.overwrite)
    print(
        f"Wrote {len(frames)} frames, clean and under {len(conditions)} conditions, to "
        f"{arguments.out}. Save a tool's inverse depth for each folder as FOLDER.npy, and give "
        f"{arguments.out} to `jaxdepth evaluate --disparities`."
    )
