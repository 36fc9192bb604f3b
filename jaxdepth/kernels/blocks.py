"""How a step treats each block of an encoder: recomputed, and gathered from its shards."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
from flax import nnx
from jax.sharding import Sharding

from jaxdepth.kernels import dispatch

T = TypeVar("T")
_recompute = contextvars.ContextVar("recompute", default=False)
_whole = contextvars.ContextVar[Sharding | None]("whole", default=None)


@contextlib.contextmanager
def _holding(variable: contextvars.ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def recomputing(on: bool) -> contextlib.AbstractContextManager[None]:
    return _holding(_recompute, on)


def gathering(everywhere: Sharding | None) -> contextlib.AbstractContextManager[None]:
    return _holding(_whole, everywhere)


def run_block(block: Callable[..., T], x: jax.Array, train: bool) -> T:
    """`block(x, train)`. With `remat`, the backward pass keeps only its input."""
    if _recompute.get():
        return nnx.remat(lambda block, x: block(x, train))(block, x)
    return block(x, train)


def recomputed(layer: Callable[[Any, Any], T], always: bool = False) -> Callable[[Any, Any], T]:
    """The same, for the body of a scan."""
    return jax.checkpoint(layer, prevent_cse=False) if always or _recompute.get() else layer


def scan_layers(layer: Callable[[Any, Any], Any], x: jax.Array, stacked: Any) -> Any:
    """`lax.scan` over `StackedParam`s. Under `shard`, one layer's are whole at a time."""
    if dispatch.exporting():  # a list of the outputs, where a stack would have to be cut up again
        outputs = []
        for n in range(len(jax.tree.leaves(stacked)[0])):
            x, output = layer(x, jax.tree.map(lambda weights, n=n: weights[n], stacked))
            outputs.append(output)
        return x, outputs
    if (everywhere := _whole.get()) is None:
        # On an accelerator, each round of a loop would copy its weights out, one launch each.
        unroll = dispatch.accelerator() and not _recompute.get()
        return jax.lax.scan(recomputed(layer), x, stacked, unroll=unroll)

    def gathered(x: Any, weights: Any) -> Any:
        return layer(x, jax.lax.with_sharding_constraint(weights, everywhere))

    # The backward pass has to gather again, or it would hold every layer's weights.
    return jax.lax.scan(recomputed(gathered, always=True), x, stacked)
