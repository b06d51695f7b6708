import numpy as np
import pytest

from partsight.inspection.features.local_sizes import match_locations


@pytest.mark.parametrize("extent_mm", [(20, 10), (30, 0), (0.5, 0.5)], ids=["plane", "line", "dense"])
@pytest.mark.parametrize("max_distance_mm", [0.2, 3.0])
def test_matched_locations_equal_an_exhaustive_search(extent_mm, max_distance_mm):
    rng = np.random.default_rng(0)
    first, second = (rng.random((2, 300)) * np.array(extent_mm)[:, None] + offset for offset in (0.0, 0.1))
    distances = np.linalg.norm(first[:, :, None] - second[:, None], axis=0)
    expected = {
        int(distances[row].argmin()): int(row)
        for row in np.argsort(-distances.min(axis=1))
        if distances[row].min() < max_distance_mm
    }
    first_indices, second_indices = match_locations(first, second, max_distance_mm)
    assert dict(zip(second_indices.tolist(), first_indices.tolist(), strict=True)) == expected
