"""A work folder's `scores/`: the results of `evaluate`, kept for `report`."""

import hashlib
import json
from pathlib import Path
from typing import Any

from jaxdepth.runtime.writing import write_json
from jaxdepth.storage.formats import read_versioned

SCORES_VERSION = 1


def keep_scores(workdir: Path, step: int, result: dict[str, Any]) -> None:
    """Store the result of an evaluation.

    There is one file for each step, protocol and choice of corruptions, so a repeat replaces it.
    """
    corruptions = result.get("corruptions", {})
    conditions = {name: list(severities) for name, severities in corruptions.items()}
    digest = hashlib.sha256(json.dumps([result["protocol"], conditions]).encode()).hexdigest()
    file = workdir / "scores" / f"{step}-{digest[:12]}.json"
    write_json(file, {"format_version": SCORES_VERSION, "step": step, **result})


def kept_scores(workdir: Path, step: int) -> list[dict[str, Any]]:
    """Return the stored results for one checkpoint, oldest first."""
    files = sorted(workdir.glob(f"scores/{step}-*.json"), key=lambda file: file.stat().st_mtime)
    return [read_versioned(file, SCORES_VERSION) for file in files]
