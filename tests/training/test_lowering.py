"""The step that a cluster runs, lowered for hardware that the tests lack."""

import json
import os
import subprocess
import sys

import pytest
from commands import ROOT

pytestmark = pytest.mark.slow


def test_the_sharded_step_lowers_for_accelerators():
    recipes = ["structure_resnet18", "robust", "video"]
    words = [sys.executable, ROOT / "tests/training/lowering.py", *recipes]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "JAX_PLATFORMS": "cpu"}
    environment["JAXDEPTH_KERNELS"] = "accelerator"
    expected = {"partitions": 4, "bfloat16": True, "host": [], "not_donated": 0}
    expected["weights_are_arguments"] = True
    results = json.loads(subprocess.check_output(words, env=environment))
    assert results == {recipe: [expected, expected] for recipe in recipes}
