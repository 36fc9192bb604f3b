"""Builds and registers the C++ kernels in `src/`, once for each machine and jaxlib."""

import ctypes
import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import jax
import jaxlib

from jaxdepth.cache import cache_folder

_SOURCES = Path(__file__).parent / "src"
_TARGETS = ("jaxdepth_convolve", "jaxdepth_convolve_kernel_gradient")
_INSTRUCTIONS = {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_bf16", "fma"}
_FLAGS = (
    *("-std=c++17", "-O2", "-shared", "-fPIC", "-w", "-DNDEBUG", "-fno-strict-aliasing"),
    *(f"-m{name.replace('_', '')}" for name in sorted(_INSTRUCTIONS)),
)


def compiler() -> str | None:
    """The C++ compiler, if there is one and this is Linux on a CPU that can run the kernels."""
    cpu = Path("/proc/cpuinfo")
    capable = cpu.exists() and set(cpu.read_text().split()) >= _INSTRUCTIONS
    return shutil.which(os.environ.get("CXX", "c++")) if capable else None


@functools.cache
def start() -> Future[Path] | None:
    """Builds the library in the background, unless the cache has it."""
    program = compiler()
    return ThreadPoolExecutor(1).submit(_build, program) if program else None


@functools.cache
def load() -> bool:
    """Makes the kernels callable through `jax.ffi`, or returns False if this machine cannot."""
    build = start()
    if build is None:
        return False
    try:
        library = ctypes.CDLL(str(build.result()))
    except (OSError, subprocess.CalledProcessError) as error:
        reason = getattr(error, "stderr", error)
        warnings.warn(f"Using XLA's slower CPU code; the kernels failed: {reason}", stacklevel=2)
        return False
    for target in _TARGETS:
        jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(library[target]), platform="cpu")
    return True


def _build(program: str) -> Path:
    digest = hashlib.sha256(repr((jaxlib.__version__, program, _FLAGS)).encode())
    for source in sorted(_SOURCES.iterdir()):
        digest.update(source.read_bytes())
    library = cache_folder("kernels") / f"{digest.hexdigest()[:20]}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            built = Path(scratch) / library.name
            # One translation unit, since XLA's header takes longer to parse than our code.
            unit = "".join(f'#include "{path.name}"\n' for path in sorted(_SOURCES.glob("*.cc")))
            folders = ["-I", jax.ffi.include_dir(), "-I", str(_SOURCES)]
            command = [program, *_FLAGS, *folders, "-o", str(built), "-x", "c++", "-"]
            subprocess.run(command, input=unit, check=True, capture_output=True, text=True)
            built.replace(library)
    return library
