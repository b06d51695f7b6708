"""Written limits files read back as the same characteristics."""

import re
from dataclasses import replace

import pytest

import partsight
from partsight.inspection.characteristics.characteristic import Drawing
from partsight.inspection.characteristics.limits_file import parse_limits
from partsight.inspection.characteristics.limits_writer import format_limits
from partsight.inspection.characteristics.tolerance_assignment import FeatureTolerances
from partsight.inspection.features.nominal import NominalModel
from tests.generators.step_pmi import (
    BACK,
    LARGE_HOLE,
    LEFT,
    RIGHT,
    SMALL_HOLE,
    TOP,
    create_toleranced_plate,
)
from tests.inspection.test_step_drawing import read_drawing


def summarise_characteristic(item):
    datums = [
        (reference.modifier, [(datum.label, datum.faces) for datum in reference.datums])
        for reference in item.datums
    ]
    limits = item.limits and (round(item.limits.lower, 4), round(item.limits.upper, 4), item.limits.fit)
    zone = item.zone and replace(item.zone, shape=item.zone.shape or "width")
    return item.number, item.type, item.faces, zone, item.modifier, datums, limits


def test_formatted_drawing_reads_back():
    step = create_toleranced_plate()
    step.add_datum("D", LARGE_HOLE)
    step.add_datum("E")
    for point in ((5, 5, 10), (55, 5, 10), (30, 35, 10)):
        step.add_target("E", "circle", point, diameter=4)
    step.add_tolerance("position", 0.3, [SMALL_HOLE], ["A", "D(M)"], modifier="L", form="cylindrical")
    unequal = f"UNEQUALLY_DISPOSED_GEOMETRIC_TOLERANCE({step.add_measure(0.1)})"
    step.add_tolerance("surface_profile", 0.4, [BACK, RIGHT], "E", records=[unequal])
    step.add_tolerance("parallelism", 0.2, [TOP], "A", modifier=".TANGENT_PLANE.")
    step.add_dimension("diameter", 6, "'H','hole','7',''", [SMALL_HOLE])
    step.add_dimension("linear distance", 60.01, (-0.2, 0.1), [LEFT], [RIGHT])
    nominal, drawing = read_drawing(step)
    limits = parse_limits(toml=format_limits(drawing, nominal, {"class": "f"}))
    actual = FeatureTolerances(NominalModel(replace(nominal.model, pmi=None)), limits).drawing
    assert limits.tolerance_class == "f"
    assert [summarise_characteristic(item) for item in actual.characteristics] == [
        summarise_characteristic(item) for item in drawing.characteristics
    ]
    assert [len(datum.targets) for datum in actual.datums] == [0, 0, 0, 0, 3]


def test_characteristic_without_faces_is_refused():
    nominal, drawing = read_drawing(create_toleranced_plate())
    with pytest.raises(partsight.InputError, match="has no faces"):
        format_limits(Drawing((), (replace(drawing.characteristics[0], features=()),)), nominal)


def test_starter_limits_read_back_with_every_entry_enabled(tmp_path):
    (cad := tmp_path / "plate.step").write_bytes(create_toleranced_plate().to_bytes())
    plan = partsight.plan_inspection(cad)
    text = re.sub(r"^# ", "", plan.format_starter_limits(), flags=re.MULTILINE)
    (tmp_path / "plate.toml").write_text(text, encoding="utf-8")
    edited = partsight.plan_inspection(cad)
    assert [replace(item, source="step") for item in edited.tolerances[:2]] == plan.tolerances
    assert [item.source for item in edited.tolerances] == ["limits"] * 7  # Five more planes.
    assert [item.features for item in edited.dimensions if item.number] == [("hole 1",), ("hole 2",)]
