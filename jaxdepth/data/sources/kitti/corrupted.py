"""RoboDepth's download of KITTI-C. It holds images only, so the labels come from KITTI raw."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxdepth.data.sources.kitti.reader import Kitti
from jaxdepth.data.survey import find_problems
from jaxdepth.evaluation.corruptions.suite import CORRUPTIONS, SEVERITIES, Condition, Corrupter
from jaxdepth.formats.images import check_image, read_image
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.locations import location

_LAYOUT = "CORRUPTION/SEVERITY/kitti_data/DAY/DRIVE/image_02/data"


class KittiC(Kitti):
    """The clean frames of `raw`, with the stored corruptions. `raw` is by default the parent."""

    def __init__(self, root: Path, *, raw: str = "") -> None:
        self._folder = next((p for p in root.glob("kitti_c") if p.is_dir()), root)
        every = (Condition(name, severity) for name in CORRUPTIONS for severity in SEVERITIES)
        self.conditions = [each for each in every if (self._folder / each.folder).is_dir()]
        if not self.conditions:
            raise InputError(f"{root} is not KITTI-C. It must hold {_LAYOUT}.")
        try:
            super().__init__(location(raw) if raw else self._folder.absolute().parent)
        except InputError as error:
            raise InputError(
                f"KITTI-C has no labels of its own: write kitti_c:PATH,raw=KITTI_FOLDER. {error}"
            ) from error

    def stored(self, names: Sequence[str], conditions: Sequence[Condition]) -> Corrupter:
        """Reads the frames instead of making them, once every file is known to be whole."""
        if problems := self._problems(names, conditions):
            raise InputError(
                f"{problems[0]}\n{len(problems)} corrupted frames cannot be used. The download "
                "has the Eigen test frames only. For others, use kitti:PATH with --corruptions."
            )
        return lambda name, _: (read_image(self._file(name, each)) for each in conditions)

    def inspect(self) -> dict[str, Any]:
        findings = super().inspect()
        if findings["splits"].get("test", {}).get("usable"):
            names = [frame.name for frame in self._with_labels("test")]
            findings["problems"] += self._problems(names, self.conditions)
        return findings | {"conditions": [each.folder for each in self.conditions]}

    def _problems(self, names: Sequence[str], conditions: Sequence[Condition]) -> list[str]:
        def check(file: Path) -> None:
            if not file.is_file():
                raise InputError(f"{file} is missing.")
            check_image(file)

        return find_problems([self._file(n, each) for each in conditions for n in names], check)

    def _file(self, name: str, condition: Condition) -> Path:
        drive, number, side = name.split()
        camera = "image_02" if side == "l" else "image_03"
        folder = self._folder / condition.folder / "kitti_data" / drive / camera / "data"
        return folder / f"{int(number):010d}.png"
