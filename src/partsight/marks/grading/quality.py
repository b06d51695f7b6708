"""The result of grading one mark."""

from dataclasses import dataclass
from enum import StrEnum

from partsight._json import JsonKey, JsonRecord

GRADE_LETTERS = "FDCBA"  # Indexed by grade.


class Standard(StrEnum):
    """A grading standard and its edition."""

    PRINT = "15415"
    PRINT_2011 = "15415:2011"
    DIRECT_PART_MARK = "29158"

    @property
    def full_name(self) -> str:
        """The designation, such as "ISO/IEC 15415:2024"."""
        return f"ISO/IEC {self.value}{':2024' if self is Standard.PRINT else ''}"


@dataclass(frozen=True, slots=True)
class GradedParameter(JsonRecord):
    """A measured fraction, and its grade from 0 to 4."""

    value: float
    grade: float

    json_keys = (JsonKey("value", digits=4), "grade")


@dataclass(frozen=True, slots=True)
class WeakModule(JsonRecord):
    """A module below grade A. The quiet zone has the indices -1 and the row or column count."""

    row: int
    column: int
    centre: tuple[float, float]
    """In pixels."""
    margin: float
    """The modulation, negative if the module has the wrong colour."""

    json_keys = ("row", "column", JsonKey("centre", digits=1), JsonKey("margin", digits=2))


@dataclass(frozen=True, slots=True, kw_only=True)
class Quality(JsonRecord):
    """An estimate of a mark's quality grade. It is not a verification."""

    standard: Standard
    parameters: dict[str, GradedParameter]
    fixed_pattern_segments: dict[str, float]
    """The grade of each segment of the fixed pattern."""
    measurements: dict[str, float]
    """Fractions that are reported without a grade."""
    aperture: float
    """The diameter of the synthetic aperture, in modules."""
    calibrated: bool
    weak_modules: tuple[WeakModule, ...]
    remedy: str | None
    """The likely correction to the marking process; None at grade A."""
    warnings: tuple[str, ...]
    """Properties of the image that make the estimate less reliable."""

    json_keys = (
        "grade",
        "letter",
        "standard",
        "standard_name",
        "estimate",
        "calibrated",
        "aperture",
        "parameters",
        "fixed_pattern_segments",
        JsonKey("measurements", digits=4),
        "weak_modules",
        "remedy",
        "warnings",
    )

    @property
    def grade(self) -> float:
        """The lowest grade of any parameter."""
        return min(parameter.grade for parameter in self.parameters.values())

    @property
    def letter(self) -> str:
        """The grade as a letter, which changes at 3.5, 2.5, 1.5 and 0.5."""
        return GRADE_LETTERS[int(self.grade + 0.5)]

    @property
    def standard_name(self) -> str:
        """The standard's designation, with its edition."""
        return self.standard.full_name

    @property
    def estimate(self) -> bool:
        """Always true: a verification needs the standard's optics and a conforming instrument."""
        return True
