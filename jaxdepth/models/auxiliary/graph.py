"""The student's side of graph distillation."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.models.layers import Linear, filled


class IsomorphismLayer(nnx.Module):
    """h <- MLP((1 + epsilon) h + A h), after Xu et al. (ICLR 2019)."""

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
        # Nodes have unit length; layers start out expecting channels of unit size.
        return self.second(self.first(nodes * nodes.shape[-1] ** 0.5, adjacency), adjacency)
