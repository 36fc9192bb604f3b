"""Writing a model for use elsewhere. No file gets its name before it has run and agreed."""

import json
import shutil
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, UInt8

from jaxdepth.data.images import resize_image
from jaxdepth.export import transformers_writer
from jaxdepth.export.graph import graph_of, graph_size, signature
from jaxdepth.models.encoders.lora import merged
from jaxdepth.prediction.loading import assemble, load
from jaxdepth.prediction.model import Model
from jaxdepth.storage.model_file import serialise
from jaxdepth.storage.models import find_model, model_record, read_all, read_depth
from jaxdepth.system.errors import InputError
from jaxdepth.system.writing import check_output_folder, protect, whole_file

TOLERANCE = 1e-3  # of each pixel's depth, as a share of it
GRAPH_VERSION = 1  # of what an exported graph takes, gives and notes

Runner = Callable[[UInt8[np.ndarray, "n H W 3"]], Float[np.ndarray, "n H W"]]


def export(
    given: str | Path, kind: str, out: Path, overwrite: bool = False
) -> tuple[Path, float, Model]:
    """Returns the file, its greatest difference from the model, and the model."""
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
    with whole_file(file) as draft:
        try:
            run = _WRITERS[kind](source, model, draft)
        except TypeError as error:
            if "_DimExpr" not in str(error):
                raise
            raise InputError(
                f"The network cannot take a symbolic batch size ({error}). In an encoder of your "
                "own, write x.shape[0] for len(x)."
            ) from error
        difference = _checked(run, load(source), kind, file)
    return file, difference, model


def _export_folder(source: Path, out: Path, overwrite: bool) -> tuple[Path, float, Model]:
    if out.resolve() == source.resolve():
        raise InputError(f"{out} is the model itself. Use another --out.")
    check_output_folder(out)
    if not overwrite:
        protect([out / name for name in transformers_writer.FILES], transformers_writer.is_ours)
    model = _without_adapters(source)
    with tempfile.TemporaryDirectory(prefix="jaxdepth-") as folder:
        transformers_writer.write_folder(model, Path(folder))
        difference = _checked(load(folder).predict, load(source), "transformers", out)
        for name in transformers_writer.FILES:
            with whole_file(out / name) as draft:
                shutil.copyfile(Path(folder, name), draft)
    return out / "model.safetensors", difference, model


def _without_adapters(source: Path) -> Model:
    record = model_record(source)
    record["settings"]["encoder"]["lora"] = 0
    return assemble(record, merged(read_depth(source)), str(source))


def _checked(run: Runner, model: Model, kind: str, file: Path) -> float:
    difference = _difference(run, model)
    if not difference <= TOLERANCE:
        raise InputError(
            f"The {kind} export differs from the model by {difference:.1e}, which is over "
            f"{TOLERANCE:g}, so {file} was not written. Does the model predict finite depth?"
        )
    return difference


def _is_export(file: Path) -> bool:
    if file.suffix == ".onnx":
        import onnx

        notes = onnx.load(file, load_external_data=False).metadata_props
        return any(note.key == "jaxdepth" for note in notes)
    if file.suffix == ".stablehlo":
        graph = jax.export.deserialize(bytearray(file.read_bytes()))
        return graph.fun_name == "depth" and str(graph.in_avals[0].shape) == str(signature().shape)
    return bool(model_record(file))


def _difference(run: Runner, model: Model) -> float:
    """The worst pixel of a batch at the network's size, or the 99th percentile at another size.

    There a few pixels of the resized image round the other way, which is no fault of the export.
    """
    rng, (height, width), worst = np.random.default_rng(0), graph_size(model), []
    other = (2 * height + 7, 3 * width // 2 + 3)
    if model.keep_shape:
        other = (3 * height // 2, 3 * width // 2)
    for count, size, percentile in ((2, (height, width), 100), (1, other, 99)):
        blobs = rng.integers(0, 256, (count, 12, 16, 3), np.uint8)
        images = np.stack([resize_image(image, size) for image in blobs])
        expected = np.stack([model.predict(image) for image in images])
        errors = np.abs(run(images) / expected - 1)
        if model.bicubic and not model.metric:  # next to the sky, depth has no bound
            errors *= expected.min() / expected
        worst.append(np.percentile(errors, percentile))
    return float(np.max(worst))


def _safetensors(source: Path, model: Model, file: Path) -> Runner:
    arrays = merged(read_all(source))
    file.write_bytes(serialise(model.record, arrays))
    stored = read_all(file)
    if changed := [name for name, a in arrays.items() if not np.array_equal(a, stored[name])]:
        raise InputError(f"The tensor '{changed[0]}' did not load back the same. Is it finite?")
    loaded = load(file)
    return lambda images: np.stack([loaded.predict(image) for image in images])


def _stablehlo(source: Path, model: Model, file: Path) -> Runner:
    exporter = jax.export.export(jax.jit(graph_of(model)), platforms=("cpu", "cuda", "tpu"))
    file.write_bytes(exporter(signature()).serialize())
    call = jax.export.deserialize(bytearray(file.read_bytes())).call
    return lambda images: np.asarray(call(images / np.float32(255)))


def _onnx(source: Path, model: Model, file: Path) -> Runner:
    import onnxruntime

    from jaxdepth.export.onnx_writer import to_onnx

    notes: dict[str, Any] = {
        "format_version": GRAPH_VERSION,
        "kind": model.kind,
        "metric": model.metric,
        "size": graph_size(model),
        "cameras": model.record.get("cameras", {}),
    }
    try:
        file.write_bytes(to_onnx(graph_of(model), {"jaxdepth": json.dumps(notes)}))
    except NotImplementedError as error:
        raise InputError(
            f"This network uses {error}, which has no ONNX form here. Use --format stablehlo."
        ) from error
    session = onnxruntime.InferenceSession(file.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda images: session.run(["depth"], {"image": images / np.float32(255)})[0]


_WRITERS = {"safetensors": _safetensors, "stablehlo": _stablehlo, "onnx": _onnx}
