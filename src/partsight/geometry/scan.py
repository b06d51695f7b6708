"""A measured point cloud."""

from dataclasses import dataclass

from partsight.geometry.arrays import Points


@dataclass(frozen=True, slots=True, eq=False)
class Scan:
    """Finite points in millimetres, in the scanner's frame, with whatever else was in view."""

    points: Points  # (n, 3) float64
    name: str = "the scan"  # For messages.
    units: str | None = None  # The unit that the file or the caller stated; None if mm was assumed.
