"""`features`, `limits` and the tolerances of `show`."""

import json
import re

import numpy as np
import pytest

import partsight
from partsight.cli.main import main
from partsight.files.cad.loader import load_model
from partsight.files.input_file import InputFile
from partsight.geometry.model import Model
from partsight.geometry.scan_simulator import simulate_scan
from tests.generators.step_pmi import LARGE_HOLE, TOP, create_datum_plate, create_toleranced_plate


@pytest.fixture(scope="module")
def plate_directory(tmp_path_factory):
    """Return a directory with plate.step, which is in its default catalogue."""
    directory = tmp_path_factory.mktemp("plan")
    (directory / "plate.step").write_bytes(create_toleranced_plate().to_bytes())
    with partsight.Catalogue(directory / "partsight.db") as catalogue:
        catalogue.add(directory / "plate.step")
    return directory


@pytest.fixture
def run_json(plate_directory, monkeypatch, capsys):
    monkeypatch.chdir(plate_directory)

    def run_command(*arguments):
        assert main([*arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run_command


def test_show_lists_tolerances_and_dimensions(run_json):
    result = run_json("show", "plate")
    keys = ("number", "type", "zone_mm", "datums", "modifier")
    assert [[item[key] for key in keys] for item in result["tolerances"]] == [
        [1, "flatness", 0.1, [], None],
        [2, "position", 0.2, ["A", "B", "C"], "M"],
    ]
    keys = ("number", "type", "nominal", "lower", "upper", "features")
    assert [[item[key] for key in keys] for item in result["dimensions"]] == [
        [3, "diameter", 8, 7.9, 8.2, ["hole 1"]],
        [None, "distance", 60, None, None, []],
    ]


def test_features_are_equal_for_part_file_and_python(run_json):
    result = run_json("features", "plate")
    assert result == run_json("features", "plate.step") == partsight.plan_inspection("plate.step").as_dict()
    holes = [(item["name"], item["size_mm"], item["location_mm"]) for item in result["features"][:2]]
    assert holes == [("hole 1", 8, [15, 20, 5]), ("hole 2", 6, [45, 20, 5])]
    assert [datum["label"] for datum in result["datums"]] == ["A", "B", "C"]


def test_starter_limits_change_nothing_and_overwrite_nothing(run_json, tmp_path, capsys):
    cad, limits = tmp_path / "plate.step", tmp_path / "plate.toml"
    cad.write_bytes(create_toleranced_plate().to_bytes())
    text = run_json("limits", "plate", "--output", str(limits))["limits_toml"]
    assert limits.read_text(encoding="utf-8") == text
    assert run_json("features", str(cad)) == run_json("features", "plate")
    limits.write_text("tolerance = 0.3")
    assert main(["limits", "plate", "--output", str(limits)]) == 2
    assert "exists" in capsys.readouterr().err
    assert limits.read_text() == "tolerance = 0.3"


def test_add_names_a_malformed_tolerance(tmp_path, capsys):
    step = create_datum_plate()
    reference = step.add_tolerance("flatness", -0.1, [TOP])
    (tmp_path / "plate.step").write_bytes(step.to_bytes())
    assert main(["add", str(tmp_path / "plate.step"), "--catalogue", str(tmp_path / "parts.db")]) == 2
    with pytest.raises(partsight.InputError, match=reference):
        partsight.inspect(np.random.default_rng(0).random((1000, 3)), tmp_path / "plate.step")
    assert re.search(rf"flatness tolerance {reference} .*negative", capsys.readouterr().err)


def test_inspect_evaluates_pmi_and_unevaluated_tolerance_prevents_pass():
    step = create_toleranced_plate()
    cad = InputFile("plate.step", step.to_bytes())
    scan = simulate_scan(
        load_model(cad), all_round=True, noise_mm=0.005, spacing_mm=0.5, outlier_fraction=0
    ).scan
    inspection = partsight.inspect(scan.points, cad)
    measurements = [item for feature in inspection.features for item in feature.measurements]
    assert inspection.verdict == "pass"
    assert {(item.number, item.name) for item in measurements if item.source == "step"} == {
        (1, "flatness"),
        (2, "position"),
        (3, "diameter"),
    }
    step.add_tolerance("flatness", 0.1, [])
    inspection = partsight.inspect(scan.points, InputFile("plate.step", step.to_bytes()))
    assert inspection.verdict == "incomplete"
    assert "attached to no face" in " ".join(inspection.reasons)


@pytest.mark.parametrize(
    ("deviations", "note", "ovality", "expected"),
    [
        ((-0.05, 0.05), None, 0.02, "fail"),
        ((-0.05, 0.05), "average", 0.02, "pass"),
        ((0.004, 0.012), None, 0.0, "not-seen"),  # Nearer to the limit than the scanner can resolve.
        ((0.054, 0.062), None, 0.0, "fail"),
    ],
)
def test_diameter_status_follows_its_modifier_and_the_noise(deviations, note, ovality, expected):
    step = create_datum_plate()
    step.add_dimension("diameter", 8, deviations, [LARGE_HOLE], note=note)
    cad = InputFile("plate.step", step.to_bytes())
    model = load_model(cad)
    offsets = model.vertices[:, :2] - (15, 20)
    vertices = model.vertices.copy()
    vertices[:, :2] += offsets * (ovality, -ovality) * (np.linalg.norm(offsets, axis=1, keepdims=True) < 5)
    made = Model(vertices, model.triangles) if ovality else model
    options = {"noise_mm": 0.01, "spacing_mm": 0.5, "outlier_fraction": 0, "faceted": bool(ovality)}
    inspection = partsight.inspect(simulate_scan(made, all_round=True, **options).scan.points, cad)
    measurements = [item for feature in inspection.features for item in feature.measurements]
    assert [item.status for item in measurements if item.source == "step"] == [expected]
