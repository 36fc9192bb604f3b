"""The version of what jaxdepth stores. Raising it takes a migration here, and a test of it."""

import json
from pathlib import Path
from typing import Any

from jaxdepth.errors import InputError

FORMAT_VERSION = 1


def read_record(file: Path) -> dict[str, Any]:
    """The description of a run, from a work folder or a checkpoint, in the current format."""
    try:
        record = json.loads(file.read_bytes())
        version = int(record["format_version"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged, or jaxdepth did not write it: {error!r}") from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{file} has format version {version}, and this jaxdepth reads up to "
            f"{FORMAT_VERSION}. Upgrade jaxdepth."
        )
    return record
