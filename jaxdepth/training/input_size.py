"""The size of the network's input, where a recipe leaves it to the data."""

from collections.abc import Sequence

from jaxdepth.data.reader import Reader
from jaxdepth.data.training_source import input_size_hint
from jaxdepth.formats.sizes import Size
from jaxdepth.models.spec import ModelSpec
from jaxdepth.training.config.run import RunSettings

_SHAPE_WITHOUT_HINT = (2, 3)
_SHAPE_FOR_ANY_PHOTOS = (3, 4)  # of a student whose teacher takes every shape


def input_size(run: RunSettings, readers: Sequence[Reader], copied: ModelSpec | None) -> Size:
    """Return the height and the width. A side of 0 follows the first source that tells its shape.

    Args:
        run: the settings.
        readers: the training data.
        copied: a teacher whose depth the student copies. Its shape comes before the data's.
    """
    if run.height and run.width:
        return run.height, run.width
    hints = [input_size_hint(reader) for reader in readers]
    for hint in hints:
        if hint.exact:
            return run.height or hint.exact[0], run.width or hint.exact[1]

    if copied and not copied.keep_shape:
        rows, columns = copied.inference_size
    else:
        fallback = _SHAPE_FOR_ANY_PHOTOS if copied else _SHAPE_WITHOUT_HINT
        rows, columns = next((hint.shape for hint in hints if hint.shape), fallback)
    factor = run.height / rows or run.width / columns or (run.pixels / (rows * columns)) ** 0.5
    unit = 14 if (run.height + run.width) % 32 else 32
    return _rounded(rows * factor, unit), _rounded(columns * factor, unit)


def _rounded(side: float, unit: int) -> int:
    """Return the nearest multiple of `unit`, but no less than about 64."""
    return unit * max(round(side / unit), 64 // unit)
