"""Files of the Hugging Face hub."""

import json
from pathlib import Path
from typing import Any

from jaxdepth.runtime.cache import writable
from jaxdepth.runtime.errors import InputError, explain


class NotServed(InputError):
    """Its message is the end of a sentence."""


def hub_file(name: str, file: str) -> Path:
    import huggingface_hub as hub  # slow to import, and not needed for a model on the disk

    level = hub.logging.get_verbosity()
    hub.logging.set_verbosity_error()  # it would print each retry
    try:
        # A cached copy wins, so that a resumed run meets the teacher that it started with.
        if isinstance(cached := hub.try_to_load_from_cache(name, file), str):
            return Path(cached)
        cache = writable(Path(hub.constants.HF_HUB_CACHE))
        return Path(hub.hf_hub_download(name, file, cache_dir=cache))
    except Exception as error:  # its HTTP client has kinds of its own, and has changed before
        cause = explain(error.__cause__ or error).rstrip(".")
        raise NotServed(f"the Hugging Face hub did not serve its {file} ({cause}).") from error
    finally:
        hub.logging.set_verbosity(level)


def read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{file} is not a JSON object: {explain(error)}") from error
