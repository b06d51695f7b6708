"""The options of a read, which `read`, `line` and `watch` share."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from cyclopts import Parameter

from partsight.cli.options import SymbologiesOption
from partsight.jobs.read_options import ReadOptions


@Parameter(name="*")
@dataclass(frozen=True, slots=True, kw_only=True)
class ReadFlags:
    """The arguments of `ReadOptions.from_arguments`, as command-line flags.

    Parameters
    ----------
    count
        The number of marks expected in an image or on an item. The search stops there; fewer is a failure.
    deadline_ms
        Spend at most this many milliseconds on an image or a frame.
    grade
        Estimate each Data Matrix mark's quality by ISO/IEC 15415, 15415:2011 or 29158.
    min_grade
        A mark below this grade is a failure: 0 to 4, or a letter.
    calibration
        A photo of a card of known reflectance, with the same camera, exposure and light.
    card_reflectance
        The card's light and dark reflectance in percent, such as 85,5; one value for a plain card.
    """

    count: int | None = None
    deadline_ms: Annotated[float | None, Parameter(name="--deadline")] = None
    symbologies: SymbologiesOption = None
    grade: str | None = None
    min_grade: str | None = None
    calibration: str | None = None
    card_reflectance: str | None = None

    def get_arguments(self) -> dict[str, Any]:
        """Return the flags as keyword arguments."""
        return asdict(self)

    def build_options(self) -> ReadOptions:
        """Return the validated options."""
        return ReadOptions.from_arguments(**self.get_arguments())


DEFAULT_READ_FLAGS = ReadFlags()
