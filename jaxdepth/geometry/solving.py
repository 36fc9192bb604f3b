"""Solve the small linear systems of Gauss-Newton."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def solve_positive(
    matrix: Float[Array, "*b n n"], vector: Float[Array, "*b n"]
) -> Float[Array, "*b n"]:
    """Solve `matrix @ x = vector`, for a positive definite matrix of a few rows."""
    return jax.lax.platform_dependent(matrix, vector, cpu=_by_library, default=by_elimination)


def _by_library(
    matrix: Float[Array, "*b n n"], vector: Float[Array, "*b n"]
) -> Float[Array, "*b n"]:
    return jnp.linalg.solve(matrix, vector[..., None])[..., 0]


def by_elimination(
    matrix: Float[Array, "*b n n"], vector: Float[Array, "*b n"]
) -> Float[Array, "*b n"]:
    """Solve by Gauss-Jordan elimination.

    It is written out by element, so that it fuses. A library's solver launches a dozen kernels.
    """
    size = vector.shape[-1]
    rows = [[*(matrix[..., i, j] for j in range(size)), vector[..., i]] for i in range(size)]
    for k in range(size):  # such a matrix needs no pivoting
        rows[k] = [x / rows[k][k] for x in rows[k]]
        for i in range(size):
            if i != k:
                rows[i] = [x - rows[i][k] * y for x, y in zip(rows[i], rows[k], strict=True)]
    return jnp.stack([row[-1] for row in rows], axis=-1)
