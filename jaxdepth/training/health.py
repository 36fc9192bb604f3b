"""Watching a run for steps that are not finite, depth that has collapsed, and a wrong scale."""

import collections
import math
import statistics
from collections.abc import Callable, Mapping

from jaxdepth.runtime.errors import Diverged
from jaxdepth.training.config.schema import Settings

ADVICE = "Earlier checkpoints are intact. Try a lower learning_rate, or set optimizer.warmup."
SKIPS, WINDOW = 5, 20  # so many skipped steps among so many in a row end a run
UNSETTLED = 0.25  # a `metres` term that misses the scale by about a third
STARVED, PERIOD = 0.3, 30.0  # waiting for data this share of so many seconds
FLAT, PATIENCE = 0.01, 50  # depth that varies by less than this share, for so many steps

_CAUSES = {  # beside the learning rate, by the weight of the term
    "photometric": "a camera that barely moves, wrong intrinsics, depth that reached its limit "
    "before the motion had grown (raise decoder.initial_depth and pose.translation_scale)",
    "two_way_photometric": "a camera that barely moves, wrong intrinsics",
    "labels": "labels in a wrong unit, a loss.epsilon as wide as the scene",
}


class Health:
    """Every process sees the same values, so all reach the same verdict at the same step."""

    def __init__(self, settings: Settings, warn: Callable[[str], None]) -> None:
        causes = [cause for term, cause in _CAUSES.items() if settings.recipe["loss"][term]]
        self._warn, self._causes = warn, ", ".join(["a learning_rate that is too high", *causes])
        self._learns_after = settings.objective.settings.view_synthesis.pose_only_steps
        self._seconds = self._waited = 0.0
        size = f"height={settings.run.height} width={settings.run.width}"
        if settings.run.keep_shape:
            size += " keep_shape=true"
        self._advice = (
            f"Raise data.workers, or resume from a pack: jaxdepth pack SPEC --out DIR {size}"
        )
        if any(settings.recipe[part]["cache"] for part in ("encoder", "teacher")):
            # The first epoch waits for that network.
            self._advice = ""
        self._skipped: collections.deque[int] = collections.deque(maxlen=SKIPS)
        self._flat, self._steps = 0, settings.run.steps
        self._scale_misses: collections.deque[float] = collections.deque(maxlen=PATIENCE)

    def check(self, step: int, values: Mapping[str, float]) -> bool:
        """Whether the step was skipped. Raises if too many were."""
        if math.isfinite(values["loss"] + values["gradient_norm"]):
            self._check_variation(step, values["depth_variation"])
            self._check_scale(step, values.get("metres"))
            return False
        broken = [name for name, value in values.items() if not math.isfinite(value)]
        terms = [n for n in broken if not n.startswith(("loss", "gradient_", "depth_variation"))]
        terms += [name for name in broken if name == "gradient_matching"]
        cause = f"{', '.join(terms) or 'the gradient'} not finite"
        self._skipped.append(step)
        if len(self._skipped) == SKIPS and step - self._skipped[0] < WINDOW:
            raise Diverged(
                f"Training diverged at step {self._skipped[0]}: {cause}, with {SKIPS} steps "
                f"skipped by step {step}. {ADVICE}"
            )
        self._warn(f"Skipped step {step}: {cause}.")
        return True

    def check_loader(self, seconds: float, waited: float) -> None:
        self._seconds, self._waited = self._seconds + seconds, self._waited + waited
        if self._advice and self._seconds > PERIOD:
            if (share := self._waited / self._seconds) > STARVED:
                self._warn(f"Training waits for data {share:.0%} of the time. {self._advice}")
                self._advice = ""
            self._seconds = self._waited = 0.0

    def _check_scale(self, step: int, term: float | None) -> None:
        """The model will be marked as metric, so say at the end if it has not learned that."""
        if term is None:
            return
        self._scale_misses.append(term)
        if step < self._steps:
            return
        if not any(self._scale_misses):
            self._warn(
                "Warning: no frame of the last steps told the scale, so do not trust the metres. "
                "camera_height needs the ground at the bottom of the view."
            )
        elif (miss := statistics.mean(self._scale_misses)) > UNSETTLED:
            self._warn(
                f"Warning: the scale has not settled (the `metres` term is {miss:.2f}), so do not "
                "trust the metres. Raise steps, and check the distances that you gave."
            )

    def _check_variation(self, step: int, variation: float) -> None:
        self._flat = self._flat + 1 if variation < FLAT and step > self._learns_after else 0
        if self._flat == PATIENCE:
            self._warn(
                f"Warning: depth has collapsed to a constant. Since step {step - PATIENCE + 1} it "
                f"varies by under {FLAT:.0%} across an image. Likely causes: {self._causes}."
            )
