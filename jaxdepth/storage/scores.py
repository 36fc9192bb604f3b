"""A work folder's `scores/`: what `evaluate` found, kept for `report`."""

import hashlib
import json
from pathlib import Path
from typing import Any

from jaxdepth.runtime.writing import write_json
from jaxdepth.storage.formats import FORMAT_VERSION, read_record


def keep_scores(workdir: Path, step: int, result: dict[str, Any]) -> None:
    """One file for each step, protocol and choice of corruptions. A repeat replaces its file."""
    conditions = {name: list(cells) for name, cells in result.get("corruptions", {}).items()}
    digest = hashlib.sha256(json.dumps([result["protocol"], conditions]).encode()).hexdigest()
    file = workdir / "scores" / f"{step}-{digest[:12]}.json"
    write_json(file, {"format_version": FORMAT_VERSION, "step": step, **result})


def kept_scores(workdir: Path, step: int) -> list[dict[str, Any]]:
    """The results for one checkpoint, oldest first."""
    files = sorted(workdir.glob(f"scores/{step}-*.json"), key=lambda file: file.stat().st_mtime)
    return [read_record(file) for file in files]
