"""The command line in a process of its own, and the small run that tests share."""

import json
import subprocess
import sys

RANDOM = ("encoder.weights=random", "pose.weights=random", "teacher.weights=random")
SMALL = (*RANDOM, "height=64", "width=96", "batch_size=2", "log_every=1")
SUPERVISED = (
    *("encoder.name=resnet18", "encoder.weights=random"),
    *("height=64", "width=64", "batch_size=2"),
)
SCHEDULE = ("steps=12", "eval_every=4", "checkpoint_every=3")


def command(*words):
    return [sys.executable, "-m", "jaxdepth", *map(str, words)]


def run(*words, **options):
    finished = subprocess.run(command(*words), capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stderr
    return finished


def train_words(kitti, workdir, *settings):
    where = ("--data", f"kitti:{kitti}", "--workdir", workdir)
    return ["train", "structure_resnet18", *where, *SMALL, *SCHEDULE, *settings]


def logged(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]
