"""The parts of a transformer block between its matrix products."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def layer_norm(
    x: Float[Array, "*b c"], scale: Float[Array, " c"], bias: Float[Array, " c"]
) -> Float[Array, "*b c"]:
    """Layer normalisation in float32, with epsilon 1e-6."""
    wide = x.astype(jnp.float32)
    wide = wide - jnp.mean(wide, axis=-1, keepdims=True)
    wide = wide * jax.lax.rsqrt(jnp.mean(wide * wide, axis=-1, keepdims=True) + 1e-6)
    return (wide * scale + bias).astype(x.dtype)


def gelu(x: Float[Array, "*b"]) -> Float[Array, "*b"]:
    """The exact GELU, through erf: `jax.nn.gelu` takes erfc, which is slower on a CPU."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


def attention(qkv: Float[Array, "b n c3"], head: int) -> Float[Array, "b n c3//3"]:
    """Self-attention, for channels ordered by (query/key/value, head, channel in the head)."""
    b, n, _ = qkv.shape
    query, key, value = qkv.reshape(b, n, 3, -1, head).transpose(2, 0, 3, 1, 4)
    logits = jnp.einsum("bhic,bhjc->bhij", query, key, preferred_element_type=jnp.float32)
    weights = jax.nn.softmax(logits * head**-0.5, axis=-1).astype(qkv.dtype)
    mixed = jnp.einsum("bhij,bhjc->bhic", weights, value, preferred_element_type=jnp.float32)
    return mixed.astype(qkv.dtype).swapaxes(1, 2).reshape(b, n, -1)
