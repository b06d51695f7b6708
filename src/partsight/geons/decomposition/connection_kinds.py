"""The kind of a connection between two boxes. Photos use it without the code for faces."""

import numpy as np

from partsight.geons.decomposition.geon_candidate import GeonBox
from partsight.geons.geon import ConnectionKind

PARALLEL_COSINE = np.cos(np.radians(10))  # Allows for the error of an axis that is estimated from a scan.
MAX_COLINEAR_OFFSET = 0.15  # Of the smaller width: parallel axes closer than this are one line.
MIN_CROSSING_OVERHANG = 0.25  # Of a geon's thickness: it must extend this far past another to cross it.


def classify_connection(first: GeonBox, second: GeonBox) -> ConnectionKind:
    """Classify two geons' boxes as colinear, parallel, crossed or angular by their axes."""
    offset = second.centre - first.centre
    if abs(first.axis @ second.axis) > PARALLEL_COSINE:
        radial_offset = np.linalg.norm(offset - first.axis * (offset @ first.axis))
        return (
            "colinear"
            if radial_offset <= MAX_COLINEAR_OFFSET * min(first.sides[1], second.sides[1])
            else "parallel"
        )
    return "crossed" if _extends_through(first, second) and _extends_through(second, first) else "angular"


def _extends_through(first: GeonBox, second: GeonBox) -> bool:
    """Return whether box `first` extends beyond the non-parallel box `second` on both sides."""
    cosine, offset = first.axis @ second.axis, second.centre - first.centre
    closest_offset = (offset @ first.axis - cosine * (offset @ second.axis)) / (1 - cosine**2)
    width = np.abs(second.basis[1:] @ first.axis) @ second.sides[1:]
    return bool(abs(closest_offset) + width / 2 + MIN_CROSSING_OVERHANG * first.sides[2] < first.sides[0] / 2)
