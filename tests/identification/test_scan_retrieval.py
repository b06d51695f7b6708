import numpy as np
import pytest

from partsight.demo.demo_parts import make_washer
from partsight.geometry.scan_simulator import simulate_scan
from partsight.geometry.segmentation.face_recovery import recover_faces
from partsight.identification.scans import candidate_retrieval
from partsight.identification.scans.candidate_retrieval import CandidateRetriever
from partsight.identification.scans.records import build_scan_records
from partsight.identification.scans.scan_geons import sample_largest_object
from tests.generators.catalogue_view import InMemoryCatalogueView


@pytest.fixture(scope="module")
def library():
    models = {str(outer): recover_faces(make_washer(outer=outer)) for outer in (60, 24, 28, 45)}
    return InMemoryCatalogueView(models, build_scan_records)


@pytest.fixture(scope="module")
def samples(library):
    return sample_largest_object(simulate_scan(library.get_model("24"), table=True).scan)


def test_decisive_views_need_no_geons(monkeypatch, library, samples):
    retriever = CandidateRetriever(library, "structural")
    monkeypatch.delattr(CandidateRetriever, "compute_geon_costs")
    assert next(iter(retriever.retrieve_candidates(samples, np.ones(4, bool), is_quick=True))) == "24"


def test_misleading_geons_do_not_drop_the_best_part_by_views(monkeypatch, library, samples):
    retriever = CandidateRetriever(library, "structural")
    monkeypatch.setattr(retriever, "compute_geon_costs", lambda *_: np.array([0.0, 9.0, 0.0, 0.0]))
    for name in ("MIN_RETRIEVED_COUNT", "MAX_RETRIEVED_COUNT", "VIEW_ONLY_COUNT"):
        monkeypatch.setattr(candidate_retrieval, name, 1)
    assert list(retriever.retrieve_candidates(samples, np.ones(4, bool))) == ["28", "24"]


@pytest.mark.parametrize(("allowed", "expected"), [([1, 1, 1, 1], "24"), ([1, 0, 1, 1], "28")])
def test_bounded_list_has_the_best_allowed_part_at_its_full_cost(
    monkeypatch, library, samples, allowed, expected
):
    retriever = CandidateRetriever(library, "structural")
    full = retriever.retrieve_candidates(samples, np.array(allowed, bool))
    monkeypatch.setattr(candidate_retrieval, "MAX_COMPARED_PART_COUNT", 1)
    bounded = retriever.retrieve_candidates(samples, np.array(allowed, bool))
    assert next(iter(bounded.items())) == (expected, full[expected])
    assert sorted(bounded.values())[1] > candidate_retrieval.NO_MATCH_COST
