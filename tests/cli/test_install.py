"""The package outside its checkout. Dependencies come from the environment that runs the tests."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from commands import ROOT, logged, tiny_words

PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    for name in ("jaxdepth", "configs"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def wheel(source):
    subprocess.run([*PIP, "wheel", *OFFLINE, "-w", source / "dist", source], check=True)
    return next(source.glob("dist/*.whl"))


def git_url(source):
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")
    for words in (("init", "-q"), ("add", "."), ("commit", "-q", "--no-gpg-sign", "-m", "Copy")):
        subprocess.run([*git, *words], cwd=source, check=True)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_copy_trains(package, source, tiny_run, tmp_path):
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, package(source)], check=True)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "check": True}
    code = "from jaxdepth.training.config import recipes; print(recipes._BUILT_IN)"
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert Path(found.stdout.strip()).is_relative_to(site)
    words = tiny_words(tmp_path, "steps=1", "eval_every=0")
    subprocess.run([site / "bin/jaxdepth", *words], **options)
    assert logged(tmp_path / "run")[0] == logged(tiny_run)[0]
