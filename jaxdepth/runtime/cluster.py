"""Many processes as one job. With a single process, every function here is trivial.

All but `join`, `share` and `leads` are collective: every process must call them, in one order.
"""

import contextlib
import functools
import json
import os
import secrets
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import distributed  # its key-value store has no public name
from jax.experimental import multihost_utils
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Shaped

from jaxdepth.runtime import environment, peers
from jaxdepth.runtime.errors import Diverged, InputError, Unreachable, describe
from jaxdepth.runtime.locations import in_bucket

T = TypeVar("T")
_KINDS = {"Diverged": Diverged, "Unreachable": Unreachable}
_DETECTED = ("slurm", "ompi", "gcetpu", "gketpu")


def join() -> None:
    """Connects to the other processes, if the environment names any (docs/clusters.md).

    Detection can contact a cloud's metadata server, so it runs only on request.
    """
    method, address = os.environ.get("JAXDEPTH_CLUSTER"), os.environ.get("JAXDEPTH_COORDINATOR")
    if not (method or address) or jax.distributed.is_initialized():
        return
    if address:
        count, index = (os.environ.get(f"JAXDEPTH_{name}", "") for name in ("PROCESSES", "PROCESS"))
        numbers = (count, index, address.rpartition(":")[2])
        if not (all(map(str.isdecimal, numbers)) and int(index) < int(count)):
            raise InputError(
                "JAXDEPTH_COORDINATOR is HOST:PORT. It needs JAXDEPTH_PROCESSES, their number, and "
                "JAXDEPTH_PROCESS, this one's place among them from 0."
            )
        arguments: tuple[Any, ...] = (address, int(count), int(index), None, "deactivate")
    elif method in (*_DETECTED, "auto"):
        arguments = (None, None, None, None, None if method == "auto" else method)
    else:
        raise InputError(f"JAXDEPTH_CLUSTER must be auto, {', '.join(_DETECTED)}, not '{method}'.")
    # JAX's service would swallow a SIGTERM whenever the training loop is not there to ask for it.
    jax.config.update("jax_enable_preemption_service", False)
    joining, silence = (environment.number(f"JAXDEPTH_{x}_TIMEOUT") for x in ("JOIN", "SILENCE"))
    limits: dict[str, Any] = {
        "initialization_timeout": joining + peers.MARGIN,
        "heartbeat_timeout_seconds": 2 * silence + peers.MARGIN,
    }
    try:
        with peers.joining(joining):
            jax.distributed.initialize(*arguments, **limits)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"Cannot join the other processes: {error}") from error
    peers.watch(distributed.global_state.client, *share(), silence)
    cache = jax.config.values["jax_compilation_cache_dir"]
    _use_compile_cache(None)
    # The first exchange has a short time limit, so it comes while the processes are in step.
    total(np.zeros(1, np.int32)).block_until_ready()
    if len(set(gather(jax.local_device_count()))) > 1:
        raise InputError("Every process must have the same number of devices.")
    if _all_see(cache):
        _use_compile_cache(cache)
    elif leads() and cache:
        print(
            "The processes share no compile cache, so every start compiles. To keep one, set "
            "JAX_COMPILATION_CACHE_DIR to a folder that all of them see.",
            file=sys.stderr,
        )


def _use_compile_cache(folder: str | None) -> None:
    jax.config.update("jax_compilation_cache_dir", folder)
    compilation_cache.reset_cache()


def _all_see(folder: str | None) -> bool:
    """Only the first process writes the cache. Were it alone in finding a program there, the
    others would wait for it for ever, since on GPUs they share the work of compiling.
    """
    if not all(gather(bool(folder))) or not folder:
        return False
    if in_bucket(folder):
        return len(set(gather(folder))) == 1
    token = Path(folder, f".probe-{gather(secrets.token_hex(8))[0]}")
    with contextlib.suppress(OSError):
        if leads():
            token.parent.mkdir(parents=True, exist_ok=True)
            token.touch()
    gather(None)  # so that none looks before it is written
    seen = all(gather(token.exists()))
    if leads():
        token.unlink(missing_ok=True)
    return seen


def share() -> tuple[int, int]:
    """This process's place, and the number of processes."""
    return (
        (jax.process_index(), jax.process_count()) if jax.distributed.is_initialized() else (0, 1)
    )


def leads() -> bool:
    """Whether this is the process that writes files and prints."""
    return share()[0] == 0


def all_devices() -> list[jax.Device]:
    """By process, so that each process holds one run of rows of a batch."""
    return sorted(jax.devices(), key=lambda device: device.process_index)


def gather(value: Any) -> list[Any]:
    """Every process's value, which must be JSON."""
    if share()[1] == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    padded = text.ljust(max(1 << longest.bit_length(), 4096))  # few sizes, few compiles
    rows = multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))
    return [json.loads(row.tobytes()) for row in rows]


def together(action: Callable[[], T]) -> T:
    """Runs `action` in every process. If one meets a user's mistake, all raise it."""
    if share()[1] == 1:
        return action()
    failure = None
    try:
        result = action()
    except (InputError, OSError) as error:
        failure = (type(error).__name__, describe(error))
    for kind, message in filter(None, gather(failure)):
        raise _KINDS.get(kind, InputError)(message)
    return result


def on_leader(action: Callable[[], Any]) -> Any:
    """Runs `action` in the leading process alone. All get its result as JSON, or its error."""
    return gather(together(lambda: action() if leads() else None))[0]


def from_leader(arrays: T) -> T:
    """The leading process's values of a tree of arrays."""
    return arrays if share()[1] == 1 else multihost_utils.broadcast_one_to_all(arrays)


@functools.cache
def _summing() -> tuple[NamedSharding, Callable[[Array], Array]]:
    mesh = Mesh(np.array(all_devices()), ("all",))
    everywhere, split = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in ((), ("all",)))
    return split, jax.jit(lambda rows: jnp.sum(rows, axis=0), out_shardings=everywhere)


def total(values: Shaped[np.ndarray, "*s"]) -> Any:
    """The sum over processes. It is queued on the devices, and `np.asarray` waits for it."""
    if not jax.distributed.is_initialized():
        return values
    split, add = _summing()
    rows = np.stack([values] + [np.zeros_like(values)] * (jax.local_device_count() - 1))
    return add(jax.make_array_from_process_local_data(split, rows))


def place(arrays: T, shardings: Any) -> T:
    """Puts arrays that every process has whole on the devices. One sharding may serve for all."""
    if share()[1] == 1:
        return jax.device_put(arrays, shardings)

    def put(array: Any, sharding: NamedSharding) -> Array:
        return jax.make_array_from_callback(array.shape, sharding, np.array(array).__getitem__)

    return jax.tree.map(put, arrays, jax.tree.broadcast(shardings, arrays))


def whole(arrays: T) -> T:
    """A tree of arrays as this process can read them, however they are spread."""
    leaves, tree = jax.tree.leaves(arrays), jax.tree.structure(arrays)
    if split := [array for array in leaves if not array.is_fully_replicated]:
        # One program for all: with one for each array, the CPU's queue can fill and deadlock.
        everywhere = NamedSharding(split[0].sharding.mesh, PartitionSpec())
        gathered = iter(jax.block_until_ready(_gathering(everywhere)(split)))
        leaves = [array if array.is_fully_replicated else next(gathered) for array in leaves]
    return jax.tree.unflatten(tree, [array.addressable_data(0) for array in leaves])


@functools.cache
def _gathering(everywhere: NamedSharding) -> Callable[[list[Array]], list[Array]]:
    return jax.jit(lambda arrays: arrays, out_shardings=everywhere)
