"""A term with parameters of its own: from the student's features, predict the teacher's.

jaxdepth train examples/teacher_term.py --data kitti:/data/kitti --workdir run loss.mimic=0.02
"""

import jax
import optax
from flax import nnx
from jaxtyping import Array, Float
from ml_collections import ConfigDict

import jaxdepth
from jaxdepth.extend import Inputs, Networks, Term


def projection(networks: Networks, rngs: nnx.Rngs) -> nnx.Linear:
    return nnx.Linear(networks.depth.encoder.channels[-1], networks.teacher.channels[-1], rngs=rngs)


def mimic(x: Inputs) -> Float[Array, " b"]:
    guess = x.networks.projection(x.features[-1])
    wanted = jax.image.resize(x.teacher_features[-1].astype(guess.dtype), guess.shape, "bilinear")
    return optax.cosine_distance(guess, wanted, epsilon=1e-6).mean(axis=(1, 2))


def get_config() -> ConfigDict:
    term = Term(mimic, needs=["teacher"], networks={"projection": projection})
    jaxdepth.extend.add_term("mimic", term)
    return jaxdepth.recipe(
        "fast", ["encoder.name=resnet18", "encoder.frozen=false", "loss.mimic=0.01"]
    )
