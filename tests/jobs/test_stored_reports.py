"""The selection of stored inspections for a report, and the effect of operators' decisions on it."""

import pytest

from partsight import Catalogue, InputError
from partsight.jobs.catalogue import get_services
from partsight.jobs.quality.stored_reports import convert_result, select_results
from tests.generators.inspection_results import make_bore_result, record_results


@pytest.fixture
def catalogue(tmp_path):
    with Catalogue(tmp_path / "parts.db") as opened_catalogue:
        yield opened_catalogue


def select_entry_id(catalogue, **selection):
    (result,) = select_results(get_services(catalogue), **selection)
    return result.entry.id


@pytest.mark.parametrize(
    ("diameter", "picked_part", "expected_verdict"),
    [(8.0, None, "incomplete"), (8.0, "bolt", "incomplete"), (8.0, "bracket", "pass"), (8.2, None, "fail")],
)
def test_overruled_inspection_is_never_reported_as_passed(catalogue, diameter, picked_part, expected_verdict):
    (entry_id,) = record_results(catalogue, [make_bore_result(diameter, serial="A")])
    catalogue.history.record_decision(entry_id, picked_part)
    (result,) = select_results(get_services(catalogue), serial="A")
    assert convert_result(result).result["verdict"] == expected_verdict


@pytest.mark.parametrize("part", [None, "bolt"])
def test_serial_selects_the_inspection_of_the_picked_part(catalogue, part):
    results = [make_bore_result(8.0, serial="A"), make_bore_result(8.0, serial="A", part="bolt")]
    first_id, second_id = record_results(catalogue, results)
    catalogue.history.record_decision(first_id, "bolt")
    assert select_entry_id(catalogue, serial="A", part=part) == second_id


def test_serial_selects_within_the_requested_revision(catalogue):
    first_id, _ = record_results(catalogue, [make_bore_result(8.0, serial="A", revision=n) for n in (1, 2)])
    assert select_entry_id(catalogue, serial="A", revision=1) == first_id
    with pytest.raises(InputError, match="revision=3"):
        select_entry_id(catalogue, serial="A", revision=3)


def test_serial_selects_its_latest_scan_after_an_old_one_was_inspected_again(catalogue):
    scans = [(8.0, b"old"), (8.2, b"new"), (8.0, b"old")]
    results = [make_bore_result(diameter, serial="A") for diameter, _ in scans]
    entry_ids = record_results(catalogue, results, [data for _, data in scans])
    assert select_entry_id(catalogue, serial="A") == entry_ids[1]


def test_empty_serial_selects_no_other_inspection(catalogue):
    record_results(catalogue, [make_bore_result(8.0, serial="A")])
    with pytest.raises(InputError, match="`serial` is empty"):
        select_entry_id(catalogue, serial="")
