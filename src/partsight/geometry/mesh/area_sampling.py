"""Area-weighted sampling of triangles."""

import numpy as np

from partsight.geometry.arrays import Floats, Ints, Points


def select_by_area(areas: Floats, cumulative_targets: Floats) -> Ints:
    """Return the index in the (m,) `areas` at which their running sum reaches each target."""
    return np.searchsorted(np.cumsum(areas)[:-1], cumulative_targets)


def sample_triangle_points(corners: Floats, rng: np.random.Generator) -> Points:
    """Return one uniformly distributed point in each triangle of the (n, 3, 3) `corners`."""
    first, second, third = corners.swapaxes(0, 1)
    radial, lateral = np.sqrt(rng.random((len(corners), 1))), rng.random((len(corners), 1))
    return np.asarray(first + radial * (second - first + lateral * (third - second)))
