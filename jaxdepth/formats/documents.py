"""JSON, YAML, and OpenCV's own YAML and XML, as plain dictionaries and lists."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from jaxdepth.formats.text import read_lines
from jaxdepth.runtime.errors import InputError, explain
from jaxdepth.runtime.opencv import opencv


def read_document(file: Path) -> dict[str, Any] | None:
    """None for a file of another kind, such as plain numbers."""
    text = "\n".join(line for _, line in read_lines(file)) + "\n"
    try:
        if re.match(r"\s*(%YAML:|<\?xml)", text) or "!!opencv-matrix" in text:
            return _read_opencv(text.lstrip())
        if re.match(r"\s*\{", text):
            return json.loads(text)
        if file.suffix.lower() in (".yaml", ".yml") or len(re.findall(r"(?m)^ *\w+:", text)) > 2:
            found = yaml.safe_load(text)
            return found if isinstance(found, dict) else None
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {file}: {explain(error)}") from error
    return None


def _read_opencv(text: str) -> dict[str, Any]:
    cv2 = opencv()

    def plain(node: Any) -> Any:
        if node.isMap():
            return {key: plain(node.getNode(key)) for key in node.keys()}  # noqa: SIM118
        if node.isSeq():
            return [plain(node.at(n)) for n in range(node.size())]
        return node.string() if node.isString() else node.real()

    try:
        text = text if text.startswith(("%", "<")) else f"%YAML:1.0\n{text}"
        storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        found = plain(storage.root())
    except (cv2.error, SystemError) as error:
        raise ValueError("OpenCV cannot parse it") from error
    return found if isinstance(found, dict) else {}
