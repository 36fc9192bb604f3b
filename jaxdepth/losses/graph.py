"""Graph distillation: a teacher's relations between image cells, taught to the student.

The paper names this term and its weight. The formulas are ours: see docs/method.md.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

NODES = 480  # the cells of a 192 x 640 image; fixed, so that the term weighs the same at any size


class FeatureGraph(NamedTuple):
    """The complete graph over an image's cells."""

    nodes: Float[Array, "*b n c"]  # centred features of unit length
    cosine: Float[Array, "*b n n"]
    adjacency: Float[Array, "*b n n"]  # each row sums to one


def _unit_length(x: Float[Array, "*b c"]) -> Float[Array, "*b c"]:
    x = x.astype(jnp.float32)
    return x * jax.lax.rsqrt(jnp.sum(x * x, axis=-1, keepdims=True) + 1e-8)


def feature_graph(features: Float[Array, "*b h w c"], *, temperature: float = 0.1) -> FeatureGraph:
    """Link each cell to those with similar features, after removing the image's mean feature.

    A lower `temperature` gives more of a cell's weight to the most similar ones.
    """
    nodes = features.astype(jnp.float32).reshape(*features.shape[:-3], -1, features.shape[-1])
    nodes = _unit_length(nodes - jnp.mean(nodes, axis=-2, keepdims=True))
    cosine = jnp.einsum("...ic,...jc->...ij", nodes, nodes, precision="highest")
    return FeatureGraph(nodes, cosine, jax.nn.softmax(cosine / temperature, axis=-1))


def propagate(graph: FeatureGraph, *, rounds: int = 2) -> Float[Array, "*b n c"]:
    """Return the teacher's embeddings: `rounds` of e <- e + A e, where A is the adjacency.

    This has no parameters, since with them both sides could collapse to a constant.
    """
    embeddings = graph.nodes
    for _ in range(rounds):
        embeddings = embeddings + jnp.matmul(graph.adjacency, embeddings, precision="highest")
    return embeddings


def distillation_loss(
    student_embeddings: Float[Array, "*b n c"],
    teacher_embeddings: Float[Array, "*b n c"],
    student_cosine: Float[Array, "*b n n"],
    teacher_cosine: Float[Array, "*b n n"],
) -> Float[Array, "*b"]:
    """Return L_d: how far two graphs differ in their node embeddings and in their edges.

    No gradient reaches the teacher.
    """
    teacher_embeddings = jax.lax.stop_gradient(teacher_embeddings)
    teacher_cosine = jax.lax.stop_gradient(teacher_cosine)
    agreement = jnp.sum(_unit_length(student_embeddings) * _unit_length(teacher_embeddings), -1)
    edges = jnp.mean((student_cosine - teacher_cosine) ** 2, axis=-1)
    return NODES * jnp.mean(1 - agreement + edges, axis=-1)
