"""The one place that decides which form of an operation runs on which hardware.

Outside this module's `jit`, every operation is plain JAX, so it can be batched, sharded and exported.
The train step and the predictor know their devices, and use it.
"""

import contextvars
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxdepth.kernels import native as native_library

_native = contextvars.ContextVar("native", default=False)


def _wants_native(devices: Sequence[jax.Device]) -> bool:
    """The C++ kernels serve a single CPU device: XLA cannot partition them over several."""
    allowed = os.environ.get("JAXDEPTH_KERNELS") != "xla"
    return allowed and len(devices) == 1 and devices[0].platform == "cpu"


def uses_native(devices: Sequence[jax.Device]) -> bool:
    """Whether `jit` calls the C++ kernels on these devices."""
    return _wants_native(devices) and native_library.load()


def jit(
    function: Callable[..., Any], devices: Sequence[jax.Device], **options: Any
) -> jax.stages.Wrapped:
    """`jax.jit`, with each operation in its fastest form for `devices`. It runs only there."""

    @functools.wraps(function)
    def tuned(*arguments: Any) -> Any:
        token = _native.set(uses_native(devices))
        try:
            return function(*arguments)
        finally:
            _native.reset(token)

    return jax.jit(tuned, **options)


def native() -> bool:
    """Whether the code being traced should call the C++ kernels."""
    return _native.get()


def prepare(devices: Sequence[jax.Device]) -> None:
    """Starts building the kernels, if they are needed, while the caller builds its model."""
    if _wants_native(devices):
        native_library.start()


def describe(devices: Sequence[jax.Device]) -> str:
    """The hardware, in words."""
    kernels = " and AVX-512 kernels" if _wants_native(devices) and native_library.compiler() else ""
    return f"{len(devices)} x {devices[0].device_kind}{kernels}"
