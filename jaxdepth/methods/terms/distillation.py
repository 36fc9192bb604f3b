"""Graph distillation from a semantic teacher, which is L_d of docs/method.md."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth import losses
from jaxdepth.kernels.resampling import resize
from jaxdepth.methods.inputs import Inputs
from jaxdepth.methods.term import Loss, Term
from jaxdepth.models.encoders.interface import level_at
from jaxdepth.models.layers import Linear, filled

if TYPE_CHECKING:
    from jaxdepth.methods.networks import Networks

STRIDE = 16  # the graph's nodes are the cells of the feature maps at this stride


class IsomorphismLayer(nnx.Module):
    """A graph isomorphism layer (Xu et al., ICLR 2019): h <- MLP((1 + epsilon) h + A h)."""

    def __init__(self, inputs: int, hidden: int, outputs: int, *, rngs: nnx.Rngs) -> None:
        self.epsilon = nnx.Param(filled((), 0))
        self.first = Linear(inputs, hidden, rngs=rngs)
        self.second = Linear(hidden, outputs, rngs=rngs)

    def __call__(
        self, nodes: Float[Array, "b n i"], adjacency: Float[Array, "b n n"]
    ) -> Float[Array, "b n o"]:
        mixed = (1 + self.epsilon[...]) * nodes + jnp.matmul(adjacency, nodes.astype(jnp.float32))
        return self.second(jax.nn.relu(self.first(mixed.astype(nodes.dtype))))


class GraphNetwork(nnx.Module):
    """Two isomorphism layers, from the student's width to the teacher's."""

    def __init__(self, inputs: int, outputs: int, *, hidden: int = 128, rngs: nnx.Rngs) -> None:
        self.first = IsomorphismLayer(inputs, hidden, hidden, rngs=rngs)
        self.second = IsomorphismLayer(hidden, hidden, outputs, rngs=rngs)

    def __call__(
        self, nodes: Float[Array, "b n i"], adjacency: Float[Array, "b n n"]
    ) -> Float[Array, "b n o"]:
        # Nodes have unit length, and new layers expect channels of unit size.
        nodes = nodes * nodes.shape[-1] ** 0.5
        return self.second(self.first(nodes, adjacency), adjacency)


def distillation(x: Inputs) -> Loss:
    """Compare the graph of the student's features with the graph of the teacher's."""
    cells = x.features[level_at(x.networks.depth, STRIDE)]
    tokens = x.teacher_features[level_at(x.networks.teacher, STRIDE)]
    student = losses.feature_graph(cells)
    teacher = losses.feature_graph(resize(tokens, *cells.shape[1:3]))
    embeddings = x.networks.graph(student.nodes.astype(cells.dtype), student.adjacency)
    return losses.distillation_loss(
        embeddings, losses.propagate(teacher), student.cosine, teacher.cosine
    )


def _graph_network(networks: "Networks", rngs: nnx.Rngs) -> GraphNetwork:
    student_width = networks.depth.channels[level_at(networks.depth, STRIDE)]
    teacher_width = networks.teacher.channels[level_at(networks.teacher, STRIDE)]
    return GraphNetwork(student_width, teacher_width, rngs=rngs)


TERMS = {
    "distillation": Term(
        distillation,
        needs=["teacher"],
        networks={"graph": _graph_network},
        description="The student's features relate as the teacher's do "
        "([L_d](method.md#graph-distillation)). It changes no depth while the encoder is frozen.",
    )
}
