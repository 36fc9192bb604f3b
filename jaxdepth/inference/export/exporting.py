"""Writing a model for use elsewhere. No file gets its name before it has run and agreed."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import UInt8

from jaxdepth.data.examples import DataSettings, Request, Source
from jaxdepth.data.sources.packed import Packed
from jaxdepth.data.specs import open_dataset
from jaxdepth.formats.images import resize_image
from jaxdepth.formats.sizes import Size
from jaxdepth.inference.export import transformers_writer
from jaxdepth.inference.export.checking import Measures, Runner, measure
from jaxdepth.inference.export.graph import Graph, graph_of, graph_size, signature
from jaxdepth.inference.loading import assemble, load
from jaxdepth.inference.model import Model
from jaxdepth.models.encoders.lora import merged
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.writing import check_output_folder, protect, whole_file
from jaxdepth.storage.model_file import serialise
from jaxdepth.storage.models import find_model, model_record, read_all, read_depth

GRAPH_VERSION = 1  # of what an exported graph takes, gives and notes
# As a share of depth: of float32's worst pixel, and of the others' mean one.
TOLERANCES = {"float32": 1e-3, "float16": 0.01, "int8": 0.05}
_ADVICE = {
    "float32": "Does the model predict finite depth?",
    "float16": "Use --precision float32, or accept it with --tolerance.",
    "int8": "Calibrate on --data that is like the model's own, use --precision float16, or teach a "
    "network that suits int8 with the recipe `student`. --tolerance accepts it.",
}
_CALIBRATION, _HELD_OUT = 64, 8  # images


class Form(NamedTuple):
    """`export`'s flags."""

    size: Size | None = None
    precision: str = "float32"
    data: str = ""
    confidence: bool = False
    tolerance: float = 0.0


def export(
    given: str | Path,
    kind: str,
    out: Path,
    overwrite: bool = False,
    form: Form = Form(),  # noqa: B008
) -> tuple[Path, Measures, Model]:
    if (form.size or form.confidence) and kind not in ("onnx", "stablehlo"):
        raise InputError("--size and --confidence are for graphs: --format onnx or stablehlo.")
    if form.precision != "float32" and kind != "onnx":
        raise InputError(f"--precision {form.precision} is for --format onnx.")
    if form.precision == "int8" and not form.data:
        raise InputError("int8 is calibrated on images like those that it will see. Give --data.")
    if kind == "onnx" and not (find_spec("onnx") and find_spec("onnxruntime")):
        raise InputError('ONNX needs the `onnx` extra. In your clone, run: pip install ".[onnx]"')
    source = find_model(given)
    if kind == "transformers":
        return _export_folder(source, out, overwrite)
    file = out / f"model.{kind}" if out.is_dir() else out
    if file.resolve() == source.resolve():
        raise InputError(f"{file} is the model itself. Use another --out.")
    if out.is_dir() and not overwrite:
        protect([file], _is_export)
    model = _without_adapters(source)
    images = _images(form.data, model, form.size or graph_size(model)) if form.data else []
    held_out = images[:: max(len(images) // _HELD_OUT, 2)]
    calibration = [x for x in images if not any(x is other for other in held_out)] or images
    with whole_file(file) as draft:
        try:
            run = _WRITERS[kind](_Task(source, model, form, calibration), draft)
        except TypeError as error:
            if "_DimExpr" not in str(error):
                raise
            raise InputError(
                f"The network cannot take a symbolic batch size ({error}). In an encoder of your "
                "own, write x.shape[0] for len(x)."
            ) from error
        measures = _checked(run, source, kind, file, form, held_out)
    return file, measures, model


def _export_folder(source: Path, out: Path, overwrite: bool) -> tuple[Path, Measures, Model]:
    if out.resolve() == source.resolve():
        raise InputError(f"{out} is the model itself. Use another --out.")
    check_output_folder(out)
    if not overwrite:
        protect([out / name for name in transformers_writer.FILES], transformers_writer.is_ours)
    model = _without_adapters(source)
    with tempfile.TemporaryDirectory(prefix="jaxdepth-") as folder:
        transformers_writer.write_folder(model, Path(folder))
        measures = _checked(
            load(folder).without_lens().predict, source, "transformers", out, Form()
        )
        for name in transformers_writer.FILES:
            with whole_file(out / name) as draft:
                shutil.copyfile(Path(folder, name), draft)
    return out / "model.safetensors", measures, model


def _without_adapters(source: Path) -> Model:
    record = model_record(source)
    record["settings"]["encoder"]["lora"] = 0
    return assemble(record, merged(read_depth(source)), str(source))


def _images(spec: str, model: Model, size: Size) -> list[UInt8[np.ndarray, "h w 3"]]:
    """Of its training split."""
    lens = next((camera for camera in model.cameras.values() if camera.distorts), None)
    settings = DataSettings(video_examples=_CALIBRATION + _HELD_OUT)
    if isinstance(dataset := open_dataset(spec), Packed):
        request = Request(dataset.size, frozenset({"image"}), settings, 0, dataset.keep_shape)
    else:
        request = Request(size, frozenset({"image"}), settings, 0, camera=lens)
    examples = Source(spec, request, dataset).examples.at_most(_CALIBRATION + _HELD_OUT)
    return [resize_image(each["image"], size) for each in examples]


def _checked(
    run: Runner, source: Path, kind: str, file: Path, form: Form, images: Sequence[np.ndarray] = ()
) -> Measures:
    found = measure(run, load(source).without_lens(), form.size, images)
    error = found.worst if form.precision == "float32" else found.mean
    if not error <= (limit := form.tolerance or TOLERANCES[form.precision]):
        raise InputError(
            f"The {kind} export differs from the model by {error:.1e}, which is over {limit:g}, so "
            f"{file} was not written. {_ADVICE[form.precision]}"
        )
    return found


def _is_export(file: Path) -> bool:
    if file.suffix == ".onnx":
        import onnx

        notes = onnx.load(file, load_external_data=False).metadata_props
        return any(note.key == "jaxdepth" for note in notes)
    if file.suffix == ".stablehlo":
        graph = jax.export.deserialize(bytearray(file.read_bytes()))
        return graph.fun_name == "depth" and len(graph.in_avals[0].shape) == 4
    return bool(model_record(file))


class _Task(NamedTuple):
    source: Path
    model: Model
    form: Form
    calibration: list[np.ndarray]

    @property
    def graph(self) -> Graph:
        return graph_of(self.model, self.form.size, self.form.confidence)


def _safetensors(task: _Task, file: Path) -> Runner:
    source, model = task[:2]
    arrays = merged(read_all(source))
    file.write_bytes(serialise(model.record, arrays))
    stored = read_all(file)
    if changed := [name for name, a in arrays.items() if not np.array_equal(a, stored[name])]:
        raise InputError(f"The tensor '{changed[0]}' did not load back the same. Is it finite?")
    loaded = load(file).without_lens()
    return lambda images: np.stack([loaded.predict(image) for image in images])


def _stablehlo(task: _Task, file: Path) -> Runner:
    exporter = jax.export.export(jax.jit(task.graph), platforms=("cpu", "cuda", "tpu"))
    file.write_bytes(exporter(signature(task.form.size)).serialize())
    call = jax.export.deserialize(bytearray(file.read_bytes())).call
    return lambda images: np.asarray(jax.tree.leaves(call(images / np.float32(255)))[0])


def _onnx(task: _Task, file: Path) -> Runner:
    import onnxruntime

    from jaxdepth.inference.export.onnx_writer import to_onnx

    model, form = task.model, task.form
    notes: dict[str, Any] = {
        "format_version": GRAPH_VERSION,
        "kind": model.kind,
        "metric": model.metric,
        "size": graph_size(model, form.size),
        "precision": form.precision,
        "cameras": model.record.get("cameras", {}),
    }
    try:
        content = to_onnx(task.graph, {"jaxdepth": json.dumps(notes)}, form.size)
    except NotImplementedError as error:
        raise InputError(
            f"This network uses {error}, which has no ONNX form here. Use --format stablehlo."
        ) from error
    if form.precision != "float32":
        from jaxdepth.inference.export.onnx_precision import to_float16, to_int8

        content = (
            to_int8(content, task.calibration) if form.precision == "int8" else to_float16(content)
        )
    file.write_bytes(content)
    session = onnxruntime.InferenceSession(file.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda images: session.run(["depth"], {"image": images / np.float32(255)})[0]


_WRITERS = {"safetensors": _safetensors, "stablehlo": _stablehlo, "onnx": _onnx}
