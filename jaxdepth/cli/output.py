"""Score tables and JSON files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_COLUMNS = ("abs_rel", "sq_rel", "rmse", "rmse_log", "delta1", "delta2", "delta3")


def print_scores(rows: Mapping[str, Mapping[str, float]]) -> None:
    width = max(map(len, rows))
    print(" " * width + "".join(f"{column:>9}" for column in _COLUMNS))
    for name, scores in rows.items():
        print(name.ljust(width) + "".join(f"{scores[column]:9.4f}" for column in _COLUMNS))


def write_json(file: Path | None, content: Mapping[str, Any]) -> None:
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(content, indent=2) + "\n")
