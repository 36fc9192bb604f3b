"""Work folders as a release stores them. Their arrays repeat a short pattern, to compress well.

When a format version is released, add its archive: python tests/stored_runs.py
Never rewrite an archive that is already there.
"""

import contextlib
import json
import math
import tarfile
import tempfile
import zlib
from pathlib import Path

import jax
import numpy as np
from commands import RANDOM, ROOT
from flax import nnx

import jaxdepth
from jaxdepth.models.arrays import arrays_of
from jaxdepth.models.depth import DepthNetwork
from jaxdepth.storage.checkpoints import CheckpointWriter
from jaxdepth.storage.formats import FORMAT_VERSION
from jaxdepth.training.config.schema import typed
from jaxdepth.training.logs import Logs
from jaxdepth.training.plan import plan_data
from jaxdepth.training.run_record import describe_run, write_record
from jaxdepth.training.state import stored_items
from jaxdepth.training.trainer import Trainer

ARCHIVES = Path(__file__).parent / "stored"
RECIPES = {"structure_resnet18": RANDOM, "fast": RANDOM, "regression": RANDOM[:1]}
IMAGE = (np.arange(40 * 60 * 3).reshape(40, 60, 3) ** 2 // 997 % 256).astype(np.uint8)

_ENCODER = ROOT / "examples/custom_encoder.py"
_SHORT = "height=64 width=64 batch_size=2 steps=8 checkpoint_every=4 eval_every=0 log_every=1"
_SHORT += " learning_rate=3e-3 optimizer.clip_norm=1 optimizer.weight_decay=0.1"
_SHORT += " optimizer.encoder_rate=0.5"
_VIDEO = f"{_SHORT} encoder.name=tiny encoder.weights=random decoder.width=16 dtype=float32"
_VIDEO += " view_synthesis.levels=1 --data walk.mp4,fov=65,poses=poses.txt,depths=known.csv"
_MIXED = f"{_VIDEO} --data synthetic,weight=3 loss.labels=0.01 batch_size=4"
# Real runs, by their folder: the archive, and the words after `jaxdepth train`.
RESUMED = {
    "labels": ("resume_1.tar.xz", [_ENCODER, *f"{_SHORT} --data synthetic noise.e=0.1".split()]),
    "video": ("resume_1.tar.xz", ["video", "--extend", _ENCODER, *_VIDEO.split()]),
    "mixture": ("mixture_1.tar.xz", ["video", "--extend", _ENCODER, *_MIXED.split()]),
}


def settings(recipe):
    return jaxdepth.recipe(recipe, [*RECIPES[recipe], "height=64", "width=64"])


def record(config):
    return describe_run(plan_data(typed(config), "synthetic"))


def layout_digest(recipe):
    network = typed(jaxdepth.recipe(recipe, RANDOM)).network
    arrays = arrays_of(nnx.eval_shape(lambda: DepthNetwork(network, nnx.Rngs(0))))
    return zlib.crc32(repr(sorted((name, x.shape) for name, x in arrays.items())).encode())


def pattern(part, name, shape):
    rng, size = np.random.RandomState(zlib.crc32(f"{part} {name}".encode())), math.prod(shape)
    weights = name.endswith("kernel") and part in ("params", "frozen")
    period = np.linspace(-1, 1, 251 if weights else 5, dtype=np.float32)
    values = np.tile(rng.permutation(period), size // len(period) + 1)[:size]
    if weights:
        fan_in = shape[1] if name.endswith("_kernel") else math.prod(shape[:-1])
        return values.reshape(shape) * np.float32((3 / fan_in) ** 0.5)
    return np.asarray(values.reshape(shape) / 8 + name.endswith(("scale", "variance")))


def write_run(recipe, workdir):
    config = settings(recipe)
    trainer = Trainer(typed(config), jax.devices()[:1])
    parts = {**trainer.state._asdict(), "frozen": trainer.frozen}
    del parts["step"]
    parts = {p: {k: pattern(p, k, v.shape) for k, v in part.items()} for p, part in parts.items()}
    frozen = parts.pop("frozen")
    state, frozen = jax.device_put((trainer.state._replace(step=np.int32(7), **parts), frozen))
    write_record(workdir, record(config))
    with contextlib.closing(Logs(workdir, 0)) as logs:
        logs.scalars(7, {"loss": 0.5})
    with contextlib.closing(CheckpointWriter(workdir, record(config))) as writer:
        writer.save(7, stored_items(state, frozen), 0.3)
    depth = jaxdepth.load(workdir).predict(IMAGE)[::8, ::12]
    (workdir / "expected_depth.json").write_text(json.dumps(depth.tolist()))


def anonymous(member):
    member.uname = member.gname = ""
    return None if "tfevents" in member.name else member


if __name__ == "__main__":
    file = ARCHIVES / f"version_{FORMAT_VERSION}.tar.xz"
    with tempfile.TemporaryDirectory() as folder, tarfile.open(file, "x:xz") as archive:
        for name in RECIPES:
            write_run(name, Path(folder, name))
            archive.add(Path(folder, name), name, filter=anonymous)
