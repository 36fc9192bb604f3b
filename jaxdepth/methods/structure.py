"""Structure-centric self-supervised depth (docs/method.md):

    L = L_p + L_e + 0.1 (L_v + L_r) + 0.001 (L_o + L_d)

With the first two terms alone, this is Monodepth2.
"""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth import losses
from jaxdepth.kernels.resampling import resize
from jaxdepth.methods.term import Builders, Inputs, Networks, Term, rematerialised
from jaxdepth.methods.terms.view_synthesis import photometric_term, smoothness_term
from jaxdepth.models.auxiliary.graph import GraphNetwork
from jaxdepth.models.auxiliary.retinex import (
    IlluminationDecoder,
    ReflectanceDecoder,
    TextureEncoder,
)
from jaxdepth.models.decoders.prediction import Features
from jaxdepth.models.encoders.interface import level_at

Loss = Float[Array, " b"]

# Consistent depth structure


def photometric(x: Inputs) -> Loss:
    """L_p: the neighbouring frames, warped by depth and motion, must look like the target."""
    settings = x.settings.view_synthesis
    term = functools.partial(
        photometric_term,
        levels=settings.levels,
        automask=(x.step > settings.pose_only_steps) & settings.automask,
        mask=x.batch.get("mask"),
    )
    return rematerialised(term, x.settings)(
        x.batch["frames"], x.inverse_depths, x.batch["camera"], x.motion, x.examples.noise_keys
    )


def smoothness(x: Inputs) -> Loss:
    """L_e: depth may break only where the illumination does, or without that, the image."""
    guide = x.shared(_light)[..., None] if "illumination" in x.networks.names else x.image
    return smoothness_term(_outputs(x), jax.lax.stop_gradient(guide))


def _outputs(x: Inputs) -> list[Float[Array, "b _ _"]]:
    return list(x.prediction.outputs or x.prediction.inverse_depths)


# The Retinex split, at half size: the image is reflectance times illumination


def illumination(x: Inputs) -> Loss:
    """L_v: light follows brightness, and breaks only where depth does."""
    image = x.shared(_half_image)
    depth = resize(_outputs(x)[0], *image.shape[1:3])
    return losses.illumination_loss(x.shared(_light), image, depth)


def reconstruction(x: Inputs) -> Loss:
    """L_r: the two parts must rebuild the image."""
    reflectance = x.pictures["reflectance"] = x.networks.reflectance(x.shared(_texture))
    return losses.reconstruction_loss(x.shared(_light), reflectance, x.shared(_half_image))


def orthogonality(x: Inputs) -> Loss:
    """L_o: the structure encoder and the texture encoder must carry different things."""
    texture, structure = x.shared(_texture)[-1], x.features[level_at(x.networks.depth.encoder, 8)]
    return losses.orthogonality_loss(resize(structure, *texture.shape[1:3]), texture)


def _half_image(x: Inputs) -> Float[Array, "b h w 3"]:
    image = x.examples.jittered_target.astype(x.settings.dtype).astype(jnp.float32)
    return resize(image, image.shape[1] // 2, image.shape[2] // 2)


def _light(x: Inputs) -> Float[Array, "b h w"]:
    light = x.pictures["illumination"] = x.networks.illumination(x.features)
    return light


def _texture(x: Inputs) -> Features:
    return x.networks.texture(x.shared(_half_image).astype(x.features[0].dtype))


# Semantics from a teacher


def distillation(x: Inputs) -> Loss:
    """L_d: the graph of the student's cells at 1/16 size must match the teacher's."""
    cells = x.features[level_at(x.networks.depth.encoder, 16)]
    tokens = resize(x.teacher_features[level_at(x.networks.teacher, 16)], *cells.shape[1:3])
    student, teacher = losses.feature_graph(cells), losses.feature_graph(tokens)
    embeddings = x.networks.graph(student.nodes.astype(cells.dtype), student.adjacency)
    return losses.distillation_loss(
        embeddings, losses.propagate(teacher), student.cosine, teacher.cosine
    )


def _graph_network(networks: Networks, rngs: nnx.Rngs) -> GraphNetwork:
    encoders = (networks.depth.encoder, networks.teacher)
    return GraphNetwork(*(each.channels[level_at(each, 16)] for each in encoders), rngs=rngs)


_LIGHT: Builders = {
    "illumination": lambda nets, rngs: IlluminationDecoder(nets.depth.encoder, rngs=rngs)
}
_TEXTURE: Builders = {"texture": lambda nets, rngs: TextureEncoder(rngs=rngs)}
_REFLECTANCE: Builders = {
    "reflectance": lambda nets, rngs: ReflectanceDecoder(nets.texture, rngs=rngs)
}

TERMS = {
    "photometric": Term(photometric, needs=["motion"]),
    "smoothness": Term(smoothness, regularises=True),
    "illumination": Term(illumination, networks=_LIGHT),
    "reconstruction": Term(reconstruction, networks=_LIGHT | _TEXTURE | _REFLECTANCE),
    "orthogonality": Term(orthogonality, networks=_TEXTURE),
    "distillation": Term(distillation, needs=["teacher"], networks={"graph": _graph_network}),
}
