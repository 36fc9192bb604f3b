"""Rebuilds the structure-centric supplement's tables, from the data sets at hand.

Each model is scored with median scaling on KITTI (clear, snow, frost and motion blur), DENSE
(clear, fog and rain) and DIODE (indoors and outdoor), without any further training.

Run: python benchmarks/structure_tables.py MODEL... --data kitti:PATH --data dense:PATH
     --data diode:PATH --out DIR
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import jaxdepth
from jaxdepth.data.specs import open_dataset
from jaxdepth.evaluation.benchmark import Benchmark
from jaxdepth.system.runtime import tune_process

SCORES = ("abs_rel", "sq_rel", "rmse", "rmse_log", "delta1", "delta2", "delta3")
SPLITS = {"dense": ("clear", "fog", "rain"), "diode": ("indoors", "outdoor")}
Tables = dict[str, dict[str, dict[str, Any]]]  # title -> model -> scores


def benchmarks(spec: str, severity: str) -> list[Benchmark]:
    kind = spec.partition(":")[0]
    if kind in ("kitti", "kitti_c"):
        weather = "snow,frost,motion_blur"
        return [Benchmark(spec, corruptions=weather, severities=severity, align="median")]
    splits = filter(open_dataset(spec).has_labels, SPLITS[kind]) if kind in SPLITS else ["test"]
    return [Benchmark(spec, split, align="median") for split in splits]


def measure(models: list[str], specs: list[str], severity: str) -> Tables:
    # Everything is opened first, so that a bad path stops nothing long.
    suite = [benchmark for spec in specs for benchmark in benchmarks(spec, severity)]
    predictors, tables = {model: jaxdepth.load(model) for model in models}, Tables()
    for benchmark in suite:
        for model, predictor in predictors.items():
            title = f"{benchmark.data} ({benchmark.split})"
            print(f"{model} on {title}", file=sys.stderr, flush=True)
            result = benchmark.score_model(predictor)
            note = result["protocol"]["note"]
            tables.setdefault(f"{title}. {note}".strip(), {})[model] = result
            for name, cells in result.pop("corruptions", {}).items():
                tables.setdefault(f"{title}, {name} {severity}.", {})[model] = cells[severity]
    return tables


def markdown(tables: Tables) -> str:
    lines = []
    for title, rows in tables.items():
        lines += [title, "", f"| model | {' | '.join(SCORES)} | blind abs_rel |"]
        lines.append("|---" * (2 + len(SCORES)) + "|")
        for model, row in rows.items():
            values = [f"{x:.3f}" for x in (*map(row.get, SCORES), row["blind"]["abs_rel"])]
            lines.append("| " + " | ".join([model.replace("|", "\\|"), *values]) + " |")
        lines.append("")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--data", action="append", required=True, metavar="SPEC")
    parser.add_argument("--severity", default="5", choices="12345", help="the paper names none")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR")
    options = parser.parse_intermixed_args()
    tune_process()
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        tables = measure(options.models, options.data, options.severity)
    except (jaxdepth.InputError, OSError) as error:
        sys.exit(str(error))
    print(text := markdown(tables))
    (options.out / "tables.md").write_text(text, encoding="utf-8")
    (options.out / "tables.json").write_text(json.dumps(tables, indent=2) + "\n")


if __name__ == "__main__":
    main()
