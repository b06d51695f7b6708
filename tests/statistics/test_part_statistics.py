"""Statistics and gauge studies over the inspections in a catalogue."""

import sqlite3
from contextlib import closing
from itertools import product

import numpy as np
import pytest

from partsight import Catalogue, InputError
from tests.generators.inspection_results import (
    make_bore_result,
    make_drawing_result,
    make_feature,
    make_measurement,
    make_result,
    record_results,
)


@pytest.fixture
def catalogue(tmp_path):
    with Catalogue(tmp_path / "parts.db") as opened_catalogue:
        yield opened_catalogue


def get_values(statistics, index=0):
    return statistics.characteristics[index].capability.values.tolist()


def test_statistics_match_the_recorded_values(location):
    diameters = np.random.default_rng(0).normal(8.02, 0.01, 40).round(4)
    with Catalogue(location) as catalogue:
        record_results(
            catalogue, [make_bore_result(value, serial=f"S{index}") for index, value in enumerate(diameters)]
        )
        statistics = catalogue.compute_statistics("Bracket").as_dict()
    diameter = statistics["characteristics"][0]
    assert statistics["notes"] == []
    assert [diameter[key] for key in ("number", "name", "feature", "count")] == [1, "diameter", "hole 1", 40]
    assert diameter["mean_mm"] == pytest.approx(diameters.mean())
    assert diameter["standard_deviation_mm"] == pytest.approx(diameters.std(ddof=1), abs=1e-7)
    assert diameter["ppk"] == pytest.approx((8.1 - diameters.mean()) / (3 * diameters.std(ddof=1)), abs=1e-4)
    assert sum(diameter["histogram"]["counts"]) == 40


def test_rescan_replaces_the_earlier_inspection_in_place(catalogue):
    parts = [(8.01, "A"), (8.02, "B"), (8.03, "A"), (8.04, None), (8.04, None), (8.05, None), (8.02, None)]
    record_results(catalogue, [make_bore_result(value, serial=serial) for value, serial in parts])
    record_results(catalogue, [make_result(serial="A")])  # A scan that could not be measured.
    statistics = catalogue.compute_statistics("bracket")
    assert get_values(statistics) == [8.03, 8.02, 8.04, 8.05]
    assert statistics.rescan_count == 3
    assert any("Too few parts: 4" in note for note in statistics.notes)
    assert get_values(catalogue.compute_statistics("bracket", last=2)) == [8.04, 8.05]


def test_revisions_are_never_mixed(catalogue):
    record_results(
        catalogue, [make_bore_result(8.0 + index / 100, revision=index % 2 + 1) for index in range(5)]
    )
    statistics = catalogue.compute_statistics("bracket")
    assert (statistics.revision, get_values(statistics)) == (2, [8.01, 8.03])
    assert "3 of revision 1" in statistics.notes[0]
    assert catalogue.compute_statistics("bracket", revision=1).part_count == 3
    with pytest.raises(InputError, match="revision=7"):
        catalogue.compute_statistics("bracket", revision=7)
    with pytest.raises(InputError, match="no inspection of 'bolt'; it has inspections of bracket"):
        catalogue.compute_statistics("bolt")


def test_operator_decisions_apply_to_statistics(catalogue):
    first, second, third = record_results(
        catalogue, [make_bore_result(value) for value in (8.01, 8.02, 8.03)]
    )
    catalogue.decide(first, None)
    catalogue.add_serial(second, "A")
    catalogue.add_serial(third, "A")
    statistics = catalogue.compute_statistics("bracket")
    assert get_values(statistics) == [8.03]
    assert "overruled them: 1" in statistics.notes[0]


def test_entries_without_packed_values_count_with_positions_as_diameters(catalogue, tmp_path):
    old_size = make_measurement(None, "diameter", 8.01, nominal=8.0, lower=7.9, upper=8.1)
    record_results(
        catalogue,
        [make_result(make_feature("hole 1", old_size, make_measurement(None, "position", 0.03, upper=0.1)))],
    )
    with closing(sqlite3.connect(tmp_path / "parts.db", autocommit=True)) as connection:
        connection.executescript("DELETE FROM measurement_values; DELETE FROM measurement_layouts")
        record_results(catalogue, [make_bore_result(8.02, 0.08)])
        for _ in range(2):
            statistics = catalogue.compute_statistics("bracket")
            assert (get_values(statistics), get_values(statistics, 1)) == ([8.01, 8.02], [0.06, 0.08])
            assert not any("limits changed" in note for note in statistics.notes)
        assert connection.execute("SELECT count(*) FROM measurement_values").fetchone() == (2,)


def test_changed_limits_are_reported_and_the_latest_apply(catalogue):
    tighter = make_measurement(1, "diameter", 8.0, nominal=8.0, lower=7.95, upper=8.05)
    record_results(catalogue, [make_bore_result(8.01), make_result(make_feature("hole 1", tighter))])
    statistics = catalogue.compute_statistics("bracket")
    assert [(each.upper, each.count) for each in statistics.characteristics] == [(8.05, 2), (0.2, 1)]
    assert any("limits changed: 1" in note for note in statistics.notes)


def test_pareto_counts_missing_features_and_defects(catalogue):
    results = [make_drawing_result(serial=serial) for serial in "AB"]
    results[1]["features"][4:] = [results[1]["features"][5]]
    record_results(catalogue, results)
    statistics = catalogue.compute_statistics("bracket")
    assert [(row.title, row.failure_count, row.cumulative_percent) for row in statistics.pareto] == [
        ("#18 hole 2 diameter", 2, 50),
        ("#17 distance 1 distance", 1, 75),
        ("surface defect", 1, 100),
    ]
    position, angle = statistics.characteristics[1], statistics.characteristics[15]
    assert (position.basis, position.mean_mm) == ("fraction of zone", 0.256)
    assert get_values(statistics, 1) == pytest.approx([0.256 / 0.258] * 2)
    assert (angle.unit, angle.mean, angle.mean_mm) == ("deg", 90.25, pytest.approx(0.1))


def test_gauge_study_uses_tagged_inspections(catalogue):
    rng = np.random.default_rng(1)
    results = [
        make_bore_result(
            7.95 + 0.02 * part + rng.normal(0, 0.002), serial=f"S{part}", operator=operator, trial=trial
        )
        for part, operator, trial in product(range(6), ("Ana", "Bo"), "123")
    ]
    record_results(catalogue, [make_bore_result(8.09, serial="untagged"), *results[:-1]])
    with pytest.raises(InputError, match="no value for part S5, operator Bo, trial 3"):
        catalogue.study_gauge("bracket")
    record_results(catalogue, results[-1:])
    diameter, position = catalogue.study_gauge("bracket").characteristics
    assert diameter.study.repeatability == pytest.approx(0.002, rel=0.3)
    assert diameter.study.tolerance == pytest.approx(0.2)
    assert "No trial differs" in position.error
    (type_1,) = catalogue.study_gauge(
        "bracket", method="type-1", serials=["S0"], number=1, reference=7.95
    ).characteristics
    assert (type_1.study.count, type_1.study.bias) == (6, pytest.approx(0, abs=0.003))
    assert catalogue.compute_statistics("bracket").part_count == 7


def test_repeated_inspection_of_an_old_scan_does_not_replace_a_later_scan(catalogue):
    parts = [(8.01, "A"), (8.02, "B"), (8.15, "A")]
    record_results(catalogue, [make_bore_result(value, serial=serial) for value, serial in parts])
    repeats = [make_bore_result(value, serial=serial, revision=2) for value, serial in reversed(parts)]
    record_results(catalogue, repeats)
    statistics = catalogue.compute_statistics("bracket")
    assert (get_values(statistics), statistics.failed_part_count) == ([8.15, 8.02], 1)


def test_magnitude_of_a_partly_seen_feature_is_left_out(catalogue):
    partly_seen = make_bore_result(8.02, 0.001)
    for measurement in partly_seen["features"][0]["measurements"]:
        measurement.update(status="not-seen", outcome="not-seen", reason="only 20% of its depth was seen")
    record_results(catalogue, [make_bore_result(8.01, 0.15), partly_seen])
    statistics = catalogue.compute_statistics("bracket")
    assert (get_values(statistics), get_values(statistics, 1)) == ([8.01, 8.02], [0.15])
    assert any("too little of the feature was seen: 1" in note for note in statistics.notes)
