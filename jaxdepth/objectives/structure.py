"""Structure-centric self-supervised depth (docs/method.md).

With the four structure weights at zero this is Monodepth2, and the unused networks are not built.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from jaxdepth import losses
from jaxdepth.kernels.resampling import resize
from jaxdepth.losses.smoothness import unit_mean
from jaxdepth.models.decoders import Features
from jaxdepth.models.depth import DepthNetwork
from jaxdepth.models.encoders import build_encoder, encode
from jaxdepth.models.graph import GraphNetwork
from jaxdepth.models.pose import PoseNetwork
from jaxdepth.models.retinex import IlluminationDecoder, ReflectanceDecoder, TextureEncoder
from jaxdepth.models.scaled import ScaledDecoder
from jaxdepth.objectives.augmentation import augment, flip_extras
from jaxdepth.objectives.degradation import degrade
from jaxdepth.objectives.method import Method, Outcome, Tuning, branch
from jaxdepth.objectives.metres import CUES, log_scales, metres_term
from jaxdepth.objectives.tracks import fit_tracks
from jaxdepth.objectives.view_synthesis import (
    estimate_motion,
    photometric_term,
    smoothness_term,
    solve_motion,
)

TERMS = (
    "photometric",
    "smoothness",
    "illumination",
    "reconstruction",
    "orthogonality",
    "distillation",
)
ADDED_TERMS: dict[str, Callable[[Array, Array], Array]] = {}  # by `jaxdepth.extend.add_term`


class StructureModel(nnx.Module):
    """Every network that the configured terms need."""

    def __init__(self, config: ConfigDict, rngs: nnx.Rngs) -> None:
        weights = config.loss
        self.depth = DepthNetwork(config, rngs)
        pose = config.pose.to_dict()
        if pose.pop("method") == "network":
            self.pose = PoseNetwork(**pose, rngs=rngs)
        encoder = self.depth.encoder
        if weights.illumination or weights.reconstruction:
            self.illumination = IlluminationDecoder(encoder, rngs=rngs)
        if weights.reconstruction or weights.orthogonality:
            self.texture = TextureEncoder(rngs=rngs)
        if weights.reconstruction:
            self.reflectance = ReflectanceDecoder(self.texture, rngs=rngs)
        if weights.distillation:
            self.teacher = build_encoder(config.teacher.name, config.teacher.weights, rngs)
            width = encoder.channels[_level(encoder.strides, 16)]
            teacher_width = self.teacher.channels[_level(self.teacher.strides, 16)]
            self.graph = GraphNetwork(width, teacher_width, rngs=rngs)


def _level(strides: tuple[int, ...], stride: int) -> int:
    """The deepest of the feature maps that are nearest to `stride`."""
    return min(reversed(range(len(strides))), key=lambda level: abs(strides[level] - stride))


def _retinex(
    model: StructureModel,
    features: Features,
    image: Float[Array, "b h w 3"],
    output: Float[Array, "b _ _"],
) -> Outcome:
    """L_v, L_r and L_o, or those of them that have networks."""
    terms, pictures = {}, {}
    half = resize(image, image.shape[1] // 2, image.shape[2] // 2)
    if hasattr(model, "illumination"):
        light = pictures["illumination"] = model.illumination(features)
        terms["illumination"] = losses.illumination_loss(
            light, half, resize(output, *half.shape[1:3])
        )
    if hasattr(model, "texture"):
        texture = model.texture(half.astype(features[0].dtype))
        structure = features[_level(model.depth.encoder.strides, 8)]
        structure = resize(structure, *texture[-1].shape[1:3])
        terms["orthogonality"] = losses.orthogonality_loss(structure, texture[-1])
    if hasattr(model, "reflectance"):
        reflectance = pictures["reflectance"] = model.reflectance(texture)
        terms["reconstruction"] = losses.reconstruction_loss(light, reflectance, half)
    return Outcome(terms, pictures)


def _distillation(
    model: StructureModel, features: Features, image: Float[Array, "b h w 3"]
) -> Float[Array, " b"]:
    """L_d, between the cells at 1/16 size on both sides."""
    cells = features[_level(model.depth.encoder.strides, 16)]
    tokens = model.teacher(image.astype(cells.dtype))[_level(model.teacher.strides, 16)]
    student, teacher = losses.feature_graph(cells), losses.feature_graph(tokens)
    embeddings = model.graph(student.nodes.astype(cells.dtype), student.adjacency)
    return losses.distillation_loss(
        embeddings, losses.propagate(teacher), student.cosine, teacher.cosine
    )


def objective(
    model: StructureModel,
    batch: dict[str, Array],
    keys: Array,
    step: Array,
    values: dict[str, ArrayLike],
    config: ConfigDict,
) -> Outcome:
    """The loss terms of a batch of triplets. `keys` holds one random key for each example."""
    augment_keys, noise_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
    frames, jittered, camera = augment(
        batch["frames"],
        batch["camera"],
        augment_keys,
        flip_chance=config.augment.flip,
        jitter_chance=config.augment.jitter,
    )
    extras = flip_extras(batch, augment_keys, config.augment.flip)
    batch = {**batch, **extras, "frames": frames, "camera": camera}
    inputs, target = jittered.astype(config.dtype), frames[:, 1].astype(jnp.float32) / 255

    def run(part: Callable[..., Any], *arguments: Any) -> Any:
        """With `remat`, the backward pass recomputes each part and holds only one at a time."""
        return (nnx.remat(lambda *xs: part(*xs)) if config.remat else part)(*arguments)

    learns, seen = not config.encoder.frozen, inputs[:, 1]
    if config.augment.degrade:  # for the student alone: the losses and the teacher never see it
        seen = degrade(jittered[:, 1], branch(keys, 1), config.augment.degrade).astype(config.dtype)
    features = run(encode(learns), model.depth.encoder, seen, branch(keys, 2))
    scaled = isinstance(model.depth.decoder, ScaledDecoder)
    outputs = run(lambda net, *xs: net(*xs), model.depth.decoder, features, *[seen] * scaled)
    # While the motion is random, depth would learn from noise and the automask would hide it all.
    started = step > config.view_synthesis.pose_only_steps
    outputs = [jnp.where(started, output, jax.lax.stop_gradient(output)) for output in outputs]
    inverse_depths = [model.depth.decoder.inverse_depth(output) for output in outputs]

    terms, pictures, _ = _retinex(model, features, inputs[:, 1].astype(jnp.float32), outputs[0])
    photometric = functools.partial(
        photometric_term,
        levels=config.view_synthesis.levels,
        automask=started & config.view_synthesis.automask,
        mask=batch.get("mask"),
    )
    fit = None
    if hasattr(model, "pose"):
        motion = run(estimate_motion, model.pose, inputs)
    else:
        # A solved motion fits any scale. With nothing to hold it, depth would drift to its limit.
        inverse_depths = [unit_mean(inverse_depth) for inverse_depth in inverse_depths]
        if config.pose.method == "tracks":
            fit = fit_tracks(batch["tracks"], inverse_depths[0], camera, frames.shape[2:4])
            motion = fit.motion
        else:
            motion = solve_motion(frames, inverse_depths[0], camera, config.pose.downscale)
    if fit and scaled:
        terms["tracks"] = fit.term
        if CUES & batch.keys():
            log_scale = log_scales(model.depth, features, inverse_depths[0])
            terms["metres"] = metres_term(
                model.depth, log_scale, inverse_depths[0], batch, fit, branch(keys, 3), config.dtype
            )
    terms["photometric"] = run(photometric, frames, inverse_depths, camera, motion, noise_keys)
    guide = pictures["illumination"][..., None] if "illumination" in pictures else target
    terms["smoothness"] = smoothness_term(outputs, jax.lax.stop_gradient(guide))
    for name in sorted(ADDED_TERMS.keys() & values.keys()):
        terms[name] = ADDED_TERMS[name](inverse_depths[0], target)
    if config.augment.degrade:
        pictures["degraded"] = seen.astype(jnp.float32)
    if hasattr(model, "teacher"):
        terms["distillation"] = _distillation(model, features, target)
    return Outcome(terms, {"image": target, "inverse_depth": inverse_depths[0], **pictures})


def tuning(config: ConfigDict) -> Tuning:
    weights = dict(config.loss)
    return Tuning(weights, {name: weights[name] for name in weights.keys() - set(TERMS)})


METHOD = Method(StructureModel, objective, tuning, metric=False)
