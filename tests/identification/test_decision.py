import numpy as np
import pytest

from partsight.identification.decision import build_shape_identity, rank_candidates


def test_probabilities_leave_a_remainder_for_no_match():
    candidates = rank_candidates(["a", "b"], np.log([1, 2]))
    assert [(candidate.part, candidate.probability) for candidate in candidates] == [
        ("b", pytest.approx(0.5)),
        ("a", pytest.approx(0.25)),
    ]


@pytest.mark.parametrize(
    ("odds", "status", "part"),
    [
        ([900, -900], "identified", "a"),
        ([5, 5], "ambiguous", None),
        ([-1, -2], "unknown", None),
        ([], "unknown", None),
    ],
)
def test_status_follows_the_probabilities(odds, status, part):
    identity = build_shape_identity(rank_candidates(["a", "b"][: len(odds)], odds))
    assert (identity.status, identity.part) == (status, part)
