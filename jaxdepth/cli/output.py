"""Score tables, progress and JSON files."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rich.console import Console
from rich.progress import track

_COLUMNS = ("abs_rel", "sq_rel", "rmse", "rmse_log", "delta1", "delta2", "delta3")


def print_scores(rows: Mapping[str, Mapping[str, float]]) -> None:
    width, columns = max(map(len, rows)), dict.fromkeys(_COLUMNS, 9)
    if all("boundary_f1" in scores for scores in rows.values()):
        columns["boundary_f1"] = 13
    print(" " * width + "".join(column.rjust(size) for column, size in columns.items()))
    for name, scores in rows.items():
        print(name.ljust(width) + "".join(f"{scores[c]:{size}.4f}" for c, size in columns.items()))


def print_corruptions(result: Mapping[str, Any]) -> None:
    """AbsRel by corruption and severity, and the summary scores."""
    cells, seen = result["corruptions"], result.get("seen", {}).get("corruptions", ())
    severities = sorted({severity for row in cells.values() for severity in row})
    print(f"\n{'abs_rel at severity':19}" + "".join(f"{severity:>9}" for severity in severities))
    for name, row in cells.items():
        line = "".join(f"{row[s]['abs_rel']:9.4f}" if s in row else " " * 9 for s in severities)
        print(f"{name:19}{line}{'  seen in training' if name in seen else ''}")
    parts = {"All": {**result, "abs_rel": result["corrupted_abs_rel"]}}
    parts |= {f"{g.title()} in training": result[g] for g in ("seen", "unseen") if g in result}
    for title, part in parts.items():
        mrr = "undefined" if part["mrr"] is None else f"{part['mrr']:.1f}"
        print(f"{title}: abs_rel {part['abs_rel']:.4f}, mCE {part['mce']:.1f}, mRR {mrr}")
    if not result["full_suite"]:
        print("Published mCE and mRR cover all 18 corruptions at 5 severities. These do not.")


def tracker(title: str) -> Callable[..., Iterable[Any]]:
    """Goes through a sequence, or items and their count, with a bar if there is a terminal."""
    console = Console(stderr=True)
    if not console.is_terminal:
        return lambda items, total=None: iter(items)
    return lambda items, total=None: track(items, title, total, console=console, transient=True)


DEPTH_UNITS = {
    "metric": "in metres",
    "scale": "relative: each image has its own unknown scale",
    "affine": "relative: each image's inverse depth has its own unknown scale and shift",
}
