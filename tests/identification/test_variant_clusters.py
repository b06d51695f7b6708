import numpy as np

from partsight.identification.photos.retrieval.variant_clusters import (
    UNCLUSTERED,
    UNPENALISED_MEMBER_COUNT,
    VariantClusters,
)


def make_signatures(*series_sizes):
    """Return the signatures of consecutive series of variants, with `series_sizes` members."""
    centres = np.repeat(20 * np.eye(25)[: len(series_sizes)], series_sizes, axis=0)
    return centres + np.random.default_rng(0).normal(0, 0.1, centres.shape)


def test_each_series_has_one_leader_up_to_max_count():
    clusters = VariantClusters.from_signatures(make_signatures(3, 1, 2, 2), 3)
    assert clusters.leaders.tolist() == [0, 3, 4]
    assert clusters.labels.tolist() == [0, 0, 0, 1, 2, 2, UNCLUSTERED, UNCLUSTERED]


def test_members_of_best_leader_are_selected_despite_higher_bounds():
    clusters = VariantClusters.from_signatures(make_signatures(100, 4), 10)
    members = clusters.select_members(np.linspace(0.1, 0.2, 104), np.array([0.6, 0.3]), 5)
    assert members.tolist() == [101, 102, 103]


def test_crowding_penalises_only_later_members_of_a_series():
    clusters, costs = VariantClusters.from_signatures(make_signatures(10, 6), 1), np.linspace(1, 0, 16)
    penalties = clusters.compute_crowding_penalties(np.arange(16), costs)
    assert np.flatnonzero(penalties).tolist() == list(range(10 - UNPENALISED_MEMBER_COUNT))
    assert (np.diff(penalties) <= 0).all()
