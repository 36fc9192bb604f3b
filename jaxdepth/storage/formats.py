"""The version of what jaxdepth stores. Raising it takes a migration here, and a test of it."""

import json
from pathlib import Path
from typing import Any

from jaxdepth.runtime.errors import InputError, explain
from jaxdepth.training.config.defaults import completed

FORMAT_VERSION = 1


def read_record(file: Path) -> dict[str, Any]:
    """The description of a run, from a work folder or a checkpoint, in the current format."""
    try:
        text = file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the record {file}: {explain(error)}") from error
    return parse_record(text, file)


def parse_record(text: str | bytes, file: Path) -> dict[str, Any]:
    """`read_record`, for the JSON text of a record that `file` holds."""
    try:
        record = json.loads(text)
        version = int(record["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{file} is damaged, or jaxdepth did not write it. Restore it, or name another folder."
        ) from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{file} has format version {version}, and this jaxdepth reads up to "
            f"{FORMAT_VERSION}. Upgrade jaxdepth."
        )
    if "settings" in record:
        record["settings"].setdefault("data", {}).setdefault("tracker", "numpy")
        record["settings"] = completed(record["settings"]).to_dict()
    if "metric" in record:
        record.setdefault("kind", "metric" if record["metric"] else "scale")
    return record
