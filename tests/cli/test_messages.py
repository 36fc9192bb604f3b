"""A failure of the system's or of a library's is told in words, with the file and the fix."""

import os
import re
import signal
import subprocess
import sys

import jax
import pytest
from made_up_models import made_up_model, small_networks  # noqa: F401

from jaxdepth.kernels import dispatch, native
from jaxdepth.runtime.cache import cache_folder
from jaxdepth.runtime.signals import stop_requests


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("inspect synthetic --json DIR", "DIR is a folder"),
        ("predict m DIR/a.png --out DIR/a.png/x", "a.png is a file"),
        ("predict m DIR/a.png --out DIR/x --png16 1000", "For 1000 a metre: 0.001"),
        ("predict MODEL DIR/a.png --out DIR/x --ply --camera DIR", "holds no camera file"),
        ("evaluate DIR/a.png --data synthetic", "is not a jaxdepth model"),
        ("evaluate m --data rgbd:DIR,unit=m", "a.png: it is empty, damaged, or in no format"),
        ("train DIR/config.json --data synthetic --workdir DIR/x", "config.json is not a recipe"),
        ("train DIR/r.py --data synthetic --workdir DIR/x", "line 2 failed: name 'jaxdepth' is"),
        ("train fast --data synthetic --workdir DIR/a.png", "a file stands where a folder is"),
        ("inspect synthetic --extend DIR", "or is a folder"),
    ],
)
def test_no_message_is_bare(cli, tmp_path, words, message):
    files = {
        "a.png": "text",
        "config.json": '{"a": true}',
        "test.csv": "a.png,a.png",
        "r.py": "def get_config():\n  return jaxdepth.recipe()",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    if "MODEL" in words:
        words = words.replace("MODEL", str(made_up_model().save(tmp_path)))
    printed = cli(*words.replace("DIR", str(tmp_path)).split(), status=1)
    assert message.replace("DIR", str(tmp_path)) in printed
    assert not re.search(r"Errno|<_io|Error\b", printed)


def test_an_unwritable_cache_is_a_warning(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    folder = cache_folder("xla")
    assert re.search("Cannot write the cache .* XDG_CACHE_HOME", caplog.text)
    assert folder.stat().st_mode & 0o077 == 0
    assert cache_folder("xla") == folder


@pytest.fixture
def compiler(monkeypatch, tmp_path):
    """Set CXX, on a CPU that could run the kernels and with none built yet."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAXDEPTH_KERNELS", raising=False)
    monkeypatch.setattr(native, "instructions", lambda: {*native._REQUIRED, "avx512_bf16"})
    for name in ("start", "load"):
        monkeypatch.setattr(native, name, getattr(native, name).__wrapped__)
    return lambda command: monkeypatch.setenv("CXX", command)


@pytest.mark.parametrize("command", ["false", "no-such-compiler"])
def test_a_failed_build_reports_no_kernels_and_no_bfloat16(compiler, command, caplog):
    compiler(command)
    assert dispatch.precision("auto", jax.devices("cpu")[:1]) == "float32"
    assert "kernels" not in dispatch.describe(jax.devices("cpu")[:1])
    assert f"`{command}` did not build" in caplog.text


def test_the_compiler_may_have_a_launcher(compiler, tmp_path):
    script = tmp_path / "launcher"
    script.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/words\nexit 1')
    script.chmod(0o755)
    compiler(f"{script} g++")
    assert not native.load()
    assert (tmp_path / "words").read_text().startswith("g++ -std=c++17")


def test_in_python_a_second_ctrl_c_raises_at_once(interruptible):
    with stop_requests() as received:
        os.kill(os.getpid(), signal.SIGINT)
        assert received == {signal.SIGINT}
        with pytest.raises(KeyboardInterrupt):
            os.kill(os.getpid(), signal.SIGINT)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


# Like a compile, the C call does not return to Python's handlers when a signal comes.
BUSY = """
import hashlib, os, signal, threading, time
from jaxdepth.runtime.signals import leave_on_second_interrupt, stop_requests
def press():
    for _ in range(2):
        time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
with leave_on_second_interrupt(), stop_requests():
    threading.Thread(target=press).start()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
"""


def test_on_the_command_line_it_leaves_even_during_a_compile():
    assert subprocess.run([sys.executable, "-c", BUSY], timeout=120).returncode == 130
