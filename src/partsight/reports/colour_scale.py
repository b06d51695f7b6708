"""The deviation colour scale shared by the report, its histogram and the PLY export."""

import numpy as np
from numpy.typing import NDArray

from partsight.geometry.arrays import Floats

STEP_WIDTH = 1e-9  # Makes a discontinuity while keeping the stops strictly increasing for `np.interp`.
# Deviation over tolerance, and RGB. The scale turns dark at the limits, which shows in greyscale too.
COLOUR_STOPS = (
    (-2.0, (25, 20, 110)),
    (-1.0 - STEP_WIDTH, (35, 70, 215)),
    (-1.0, (120, 215, 250)),
    (0.0, (120, 205, 135)),
    (1.0, (250, 225, 90)),
    (1.0 + STEP_WIDTH, (220, 45, 35)),
    (2.0, (115, 10, 25)),
)


def map_deviations_to_colours(deviations_mm: Floats, tolerance_mm: float) -> NDArray[np.uint8]:
    """Return the (n, 3) RGB colours of (n,) `deviations_mm`, on a scale with limits at ±`tolerance_mm`."""
    positions, colours = zip(*COLOUR_STOPS, strict=True)
    channels = [
        np.interp(deviations_mm / tolerance_mm, positions, channel) for channel in np.transpose(colours)
    ]
    return np.asarray(np.rint(np.column_stack(channels)), np.uint8)
