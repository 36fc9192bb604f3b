"""Builds and registers the C++ kernels in `src/`, once for each machine and jaxlib."""

import ctypes
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jaxlib
from jax.typing import ArrayLike

from jaxdepth.runtime.cache import cache_folder
from jaxdepth.runtime.errors import explain

_SOURCES = Path(__file__).parent / "src"
_libraries: list[ctypes.CDLL] = []
_REQUIRED = {"avx2", "fma"}
_AVX512 = {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
_FLAGS = ("-std=c++17", "-O2", "-shared", "-fPIC", "-w", "-DNDEBUG", "-fno-strict-aliasing")


@functools.cache
def instructions() -> set[str]:
    """The extensions of this CPU that the kernels can use, as Linux names them."""
    cpu = Path("/proc/cpuinfo")
    present = set(cpu.read_text().split() if cpu.exists() else ())
    if present >= _AVX512:
        return present & {*_REQUIRED, *_AVX512, "avx512_bf16"}
    return present & _REQUIRED


def compiler() -> list[str]:
    """The C++ compiler's command, if there is one and this Linux CPU can run the kernels."""
    command = shlex.split(os.environ.get("CXX", ""))  # such as `ccache g++`
    if not command and shutil.which("c++"):
        command = ["c++"]
    return command if instructions() >= _REQUIRED else []


@functools.cache
def start() -> Future[Path] | None:
    """Builds the library in the background, unless the cache has it."""
    program = compiler()
    return ThreadPoolExecutor(1).submit(_build, program) if program else None


@functools.cache
def load() -> bool:
    """Makes the kernels ready to `call`, or returns False if this machine cannot."""
    build = start()
    if build is None:
        return False
    try:
        _libraries.append(ctypes.CDLL(str(build.result())))
    except (OSError, subprocess.CalledProcessError) as error:
        reason = (getattr(error, "stderr", "") or explain(error)).strip()[:500]
        warnings.warn(
            f"Using XLA's slower CPU code, since `{shlex.join(compiler())}` did not build the "
            f"kernels: {reason} Set CXX to a C++17 compiler, or JAXDEPTH_KERNELS=xla.",
            stacklevel=2,
        )
        return False
    return True


def call(name: str, results: Any, *arguments: ArrayLike, **attributes: Any) -> Any:
    """Calls the kernel `name`. `results` gives the shape and type of what it returns."""
    return jax.ffi.ffi_call(_register(f"jaxdepth_{name}"), results)(*arguments, **attributes)


@functools.cache
def _register(target: str) -> str:
    jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(_libraries[0][target]), platform="cpu")
    return target


def _build(program: list[str]) -> Path:
    flags = [*_FLAGS, *(f"-m{name.replace('_', '')}" for name in sorted(instructions()))]
    digest = hashlib.sha256(repr((jaxlib.__version__, program, flags)).encode())
    for source in sorted(_SOURCES.iterdir()):
        digest.update(source.read_bytes())
    library = cache_folder("kernels") / f"{digest.hexdigest()[:20]}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            built = Path(scratch) / library.name
            # One translation unit, since XLA's header takes longer to parse than our code.
            unit = "".join(f'#include "{path.name}"\n' for path in sorted(_SOURCES.glob("*.cc")))
            folders = ["-I", jax.ffi.include_dir(), "-I", str(_SOURCES)]
            command = [*program, *flags, *folders, "-o", str(built), "-x", "c++", "-"]
            subprocess.run(command, input=unit, check=True, capture_output=True, text=True)
            built.replace(library)
    return library
