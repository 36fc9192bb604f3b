"""`jaxdepth evaluate`."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import jaxdepth
from jaxdepth.cli.output import print_corruptions, print_scores, tracker
from jaxdepth.data.survey import checking_share
from jaxdepth.evaluation.benchmark import Benchmark
from jaxdepth.runtime import cluster
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.locations import in_bucket
from jaxdepth.runtime.writing import write_json
from jaxdepth.storage.scores import keep_scores

_OPTIONS = ("corruptions", "severities", "align", "max_depth")


def run(arguments: Namespace) -> None:
    if (arguments.model is None) == (arguments.disparities is None):
        raise InputError("Give one thing to score: a MODEL, or --disparities FILE.npy.")
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    with checking_share(*cluster.share()):
        benchmark = cluster.together(lambda: Benchmark(arguments.data, arguments.split, **options))
    track = tracker("Scoring") if cluster.leads() else iter
    if source := arguments.disparities:
        result = benchmark.score_disparities(source, track)
    else:
        from jaxdepth.storage.models import find_model  # Orbax is slow to import

        model = cluster.together(lambda: find_model(arguments.model))
        result = benchmark.score_model(
            cluster.together(lambda: jaxdepth.load(model, dtype=arguments.dtype)), track
        )
        source = (
            model
            if arguments.model.exists() and not in_bucket(arguments.model)
            else arguments.model
        )
    result["model"] = str(source)
    if not cluster.leads():
        return

    protocol = result["protocol"]
    print(f"{source} on {result['count']} frames of {arguments.data} ({arguments.split})")
    cap = f"{protocol['max_depth']:g} m"
    if protocol["indoor_max_depth"]:
        cap += f", and {protocol['indoor_max_depth']:g} m indoors"
    print(f"Alignment: {protocol['align']}. Depth cap: {cap}. {protocol['note']}".strip())
    if benchmark.unsplit:
        print("This data has no split, so a model that trained on it has seen these frames.")
    if result["skipped"]:
        print(f"Left out, with no label in range: {', '.join(result['skipped'])}")
    for note in result["notes"]:
        print(note)
    print_scores({"model": result, "blind control": result["blind"]})
    if benchmark.conditions:
        print_corruptions(result)
    if arguments.json:
        write_json(arguments.json, result)
    if arguments.model:
        _keep(model.resolve(), arguments.model, result)


def _keep(checkpoint: Path, given: Path, result: dict[str, Any]) -> None:
    workdir = checkpoint.parent.parent
    if checkpoint.name.isdecimal() and (workdir / "config.json").is_file():
        try:
            keep_scores(given if in_bucket(given) else workdir, int(checkpoint.name), result)
        except InputError as error:  # someone else's run is still worth scoring
            print(f"The scores are not kept for `jaxdepth report`: {error}", file=sys.stderr)
