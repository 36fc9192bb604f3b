"""Read JSON, YAML, and OpenCV's own YAML and XML, as plain dictionaries and lists."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from jaxdepth.formats.text import read_lines
from jaxdepth.runtime.errors import InputError, explain
from jaxdepth.runtime.opencv import opencv


def read_document(file: Path) -> dict[str, Any] | None:
    """Return a file's keys and values. None is for another kind of file, such as plain numbers."""
    text = "\n".join(line for _, line in read_lines(file)) + "\n"
    has_yaml_keys = len(re.findall(r"(?m)^ *\w+:", text)) > 2
    try:
        if re.match(r"\s*(%YAML:|<\?xml)", text) or "!!opencv-matrix" in text:
            document = _parse_with_opencv(text.lstrip())
        elif re.match(r"\s*\{", text):
            document = json.loads(text)
        elif file.suffix.lower() in (".yaml", ".yml") or has_yaml_keys:
            document = yaml.safe_load(text)
        else:
            return None
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {file}: {explain(error)}") from error
    return document if isinstance(document, dict) else None


def _parse_with_opencv(text: str) -> dict[str, Any]:
    cv2 = opencv()
    if not text.startswith(("%", "<")):
        text = f"%YAML:1.0\n{text}"
    try:
        storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        document = _plain_value(storage.root())
    except (cv2.error, SystemError) as error:
        raise ValueError("OpenCV cannot parse it") from error
    return document if isinstance(document, dict) else {}


def _plain_value(node: Any) -> Any:
    """Convert one of OpenCV's `FileNode`s to dictionaries, lists, strings and numbers."""
    if node.isMap():
        return {key: _plain_value(node.getNode(key)) for key in node.keys()}  # noqa: SIM118
    if node.isSeq():
        return [_plain_value(node.at(index)) for index in range(node.size())]
    return node.string() if node.isString() else node.real()
