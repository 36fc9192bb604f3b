"""Exports for devices: one size, less precision, and the snippets of docs/deployment.md."""

import collections
import re
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from commands import ROOT
from fake_video import walk
from PIL import Image
from test_export import made_up

import jaxdepth
from jaxdepth.inference.export.graph import graph_of
from jaxdepth.inference.export.onnx_writer import to_onnx

pytestmark = pytest.mark.slow
IMAGE = walk(1)[0]
SIZE = "{}x{}".format(*IMAGE.shape)


@pytest.fixture(scope="module")
def student(made_once):
    def fill(folder):
        (folder / "photos").mkdir(parents=True)
        for n, image in enumerate(walk(6)):
            Image.fromarray(image).save(folder / f"photos/{n}.png")
        made_up("student", folder / "model.safetensors", "encoder.name=resnet18")

    return made_once("student", fill)


def export(cli, student, file, *flags, status=0):
    words = ("--format", "onnx", "--out", file, "--size", SIZE, *flags)
    return cli("export", student / "model.safetensors", *words, status=status)


def test_less_precision_is_smaller_and_says_its_true_error(cli, student, tmp_path):
    expected, sizes = jaxdepth.load(student / "model.safetensors").predict(IMAGE), []
    for precision, limit in (("float32", 1e-4), ("float16", 5e-3), ("int8", 0.05)):
        file = tmp_path / f"{precision}.onnx"
        printed = export(cli, student, file, "--precision", precision, "--data", student / "photos")
        (found,) = onnxruntime.InferenceSession(file).run(
            None, {"image": IMAGE[None] / np.float32(255)}
        )
        error, said = (
            np.abs(found[0] / expected - 1).mean(),
            re.search(r"and (\S+) on average", printed),
        )
        assert error < limit and 0.3 < error / float(said[1]) < 3 and " ms here" in printed
        sizes.append(file.stat().st_size)
    assert sizes[1] < 0.52 * sizes[0] and sizes[2] < 0.28 * sizes[0]
    flags = ("--precision", "float16", "--tolerance", 1e-7)
    assert "Use --precision float32" in export(cli, student, tmp_path / "no.onnx", *flags, status=1)
    assert not (tmp_path / "no.onnx").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--precision", "int8"), "Give --data"),
        (("--size", "480"), "HEIGHTxWIDTH"),
        (("--size", "99999x99999"), "HEIGHTxWIDTH"),
        (("--format", "safetensors"), "are for graphs"),
    ],
)
def test_flags_that_cannot_work_are_refused(cli, student, tmp_path, flags, message):
    assert message in export(cli, student, tmp_path / "m.onnx", *flags, status=1)


def test_each_python_snippet_gives_the_depth_of_predict(cli, student, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)  # it would report the import
    pytest.importorskip("openvino")
    monkeypatch.chdir(tmp_path)
    Image.fromarray(IMAGE).resize((320, 240)).save("photo.jpg")
    export(cli, student, "depth.onnx", "--size", "240x320", "--confidence")
    model = jaxdepth.load(student / "model.safetensors")
    first, *snippets = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S
    )
    assert len(snippets) == 3
    for snippet in snippets:
        exec(first + snippet, names := {})
        assert np.abs(names["depth"][0] / model.predict("photo.jpg") - 1).mean() < 1e-3
    (output,) = model.outputs([model.resized(np.asarray(Image.open("photo.jpg")))], 1, sure=True)
    (sure,) = onnxruntime.InferenceSession("depth.onnx").run(
        ["confidence"], {"image": names["image"]}
    )
    assert sure.shape == (1, 240, 320) and sure.mean() == pytest.approx(
        output.confidence.mean(), abs=0.01
    )


def test_a_transformer_has_the_operators_that_runtimes_fuse():
    model = jaxdepth.load(ROOT / "tests/stored/transformers_1")
    nodes = onnx.load_from_string(to_onnx(graph_of(model, (56, 70)), {}, (56, 70))).graph.node
    kinds = collections.Counter(node.op_type for node in nodes)
    assert kinds["Softmax"] == kinds["Gelu"] > 0 and kinds["LayerNormalization"] > 2 * kinds["Gelu"]
    assert kinds["Resize"] and not {"Erf", "Sin", "Shape", "ReduceMax"} & set(kinds)
