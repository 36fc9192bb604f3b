"""The settings of the training loop and its optimiser. docs/training.md describes each."""

import dataclasses
from typing import Annotated, Literal

from jaxdepth.runtime.settings import ABOVE_ZERO, Count, Fraction, Rule

_INT32 = Rule(lambda value: value < 2**31, "below 2^31")
Side = Annotated[
    int,
    Rule(
        lambda value: value not in (14, 28, 32) and 0 in (value % 32, value % 14),
        "a multiple of 32, and at least 64 (or of 14 for DINOv2, or 0, to follow the data)",
    ),
]


@dataclasses.dataclass(frozen=True)
class RunSettings:
    objective: Literal["view_synthesis", "regression"] = "view_synthesis"
    steps: Annotated[int, ABOVE_ZERO, _INT32] = 1000
    batch_size: Count = 4
    height: Side = 0
    width: Side = 0
    pixels: Count = 192 * 288  # of an input whose size follows the data
    keep_shape: bool = False
    seed: Annotated[int, _INT32] = 0
    learning_rate: float = 1e-4
    dtype: Literal["float32", "bfloat16", "auto"] = "float32"
    log_every: Count = 10
    eval_every: int = 1000
    checkpoint_every: int = 1000
    start_from: str = ""
    start_parts: Literal["auto", "all", "depth", "encoder"] = "auto"
    accumulate: Count = 1
    shard: bool = False
    remat: bool = False
    profile_steps: int = 0
    term_gradients_every: int = 0


@dataclasses.dataclass(frozen=True)
class OptimizerSettings:
    schedule: Literal["step", "cosine", "exponential", "half", "constant"] = "step"
    warmup: Fraction = 0.0
    weight_decay: float = 0.0
    clip_norm: float = 0.0
    encoder_rate: float = 1.0  # times the learning rate
    encoder_learning_rate: float = 0.0  # if above 0, it stands in for that product
    decoder_rate: float = 1.0  # times the learning rate
    scale_rate: float = 30.0  # times the learning rate, for each `ScaleParam`
