"""Process-wide settings that make JAX faster. The command line applies them; imports never do."""

import ctypes
import os
import platform

from jaxdepth.runtime.cache import cache_folder

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """Makes glibc reuse large blocks. Call it before any thread starts.

    XLA's CPU backend allocates its scratch memory anew for every step. By default glibc hands such
    blocks back to the kernel, and the next step pays a page fault for every 4 kB.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(option, value)


def tune_process() -> None:
    """Turns on the persistent compile cache, and memory reuse where the CPU does the work."""
    from importlib.metadata import entry_points
    from importlib.util import find_spec

    if os.environ.get("JAX_PLATFORMS") == "cpu" or not (
        entry_points(group="jax_plugins") or find_spec("libtpu")
    ):
        keep_freed_memory()

    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("xla")))
