import numpy as np
import pytest
from scipy.sparse import csgraph, csr_array

from partsight.geons.decomposition.strong_components import label_strong_components


@pytest.mark.parametrize("edge_count", [0, 20, 40, 60, 120])
def test_components_match_scipy(edge_count):
    sources, targets = np.random.default_rng(edge_count).integers(30, size=(2, edge_count))
    graph = csr_array((np.ones(edge_count), (sources, targets)), (30, 30))
    expected = csgraph.connected_components(graph, connection="strong")[1]
    labels = label_strong_components(30, sources, targets)
    assert np.array_equal(labels[:, None] == labels, expected[:, None] == expected)
