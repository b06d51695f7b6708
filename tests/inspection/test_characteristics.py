import re
from dataclasses import replace

import pytest

from partsight.errors import InputError
from partsight.inspection.characteristics.characteristic import Characteristic, Drawing, Zone
from partsight.inspection.characteristics.iso286 import get_fit_deviations
from partsight.inspection.characteristics.limits_drawing import resolve_limits
from partsight.inspection.characteristics.limits_file import RADIUS_LINE, parse_limits
from partsight.inspection.characteristics.tolerance_assignment import FeatureTolerances
from partsight.inspection.features.nominal import get_nominal_model
from tests.generators.gdt import find_face, format_entry, get_block

DATUMS = format_entry("bottom", 'datum = "A"') + format_entry("left", 'datum = "B"')


def assign_limits(toml):
    return FeatureTolerances(get_nominal_model(get_block()), parse_limits(toml=toml, source="block.toml"))


@pytest.mark.parametrize(
    ("fit", "size_mm", "expected_um"),
    [
        ("H7", 10, (0, 15)),
        ("H7", 10.1, (0, 18)),
        ("g6", 25, (-20, -7)),
        ("f6", 150, (-68, -43)),
        ("K7", 20, (-15, 6)),
        ("N9", 8, (-36, 0)),
        ("P7", 40, (-42, -17)),
        ("M6", 300, (-41, -9)),
        ("s6", 60, (53, 72)),
        ("js6", 12, (-5.5, 5.5)),
        ("H13", 6.6, (0, 220)),
    ],
)
def test_fit_class_gives_tabulated_deviations(fit, size_mm, expected_um):
    assert [1000 * value for value in get_fit_deviations(fit, size_mm)] == pytest.approx(expected_um)


@pytest.mark.parametrize(
    ("faces", "body", "expected_message"),
    [
        ("top", 'flatness = { zone = 0.1, datums = ["A"] }', "flatness: 'datums' is not a setting"),
        ("top", "parallelism = 0.1", "parallelism needs a datum"),
        ("top", 'parallelism = { datums = ["A"] }', "parallelism has no zone"),
        ("top", 'parallelism = { zone = 0.1, datums = ["Z"] }', "refers to datum Z"),
        ("top", 'parallelism = { zone = 0.1, datums = "A" }', "parallelism: datums is 'A'"),
        ("top", 'parallelism = { zone = 0.1, datums = ["A", "a"] }', "repeats a datum"),
        ("top", 'parallelism = { zone = 0.1, datums = ["A(M)"] }', "modifier of datum A needs a hole"),
        ("top", 'perpendicularity = { zone = 0.1, datums = ["A"] }', "at 0° to datum A"),
        ("bottom", 'parallelism = { zone = 0.1, datums = ["A"] }', "its own primary datum"),
        ("top", 'datum = "A"', "datum A is on two features"),
        ("top", "roundness = 0.1", "has no roundness"),
        ("top", "surface_profile = { zone = 0.1, outside = 0.2 }", "exceeds the zone"),
        ("top", "flatness = 0.1\nignore = true", "flatness of plane 2 is on an ignored feature"),
        ("hole", "position = 0", "position is 0"),
        ("hole", 'position = { zone = 0.1, modifier = "S" }', "modifier is 'S'"),
        ("hole", 'position = { zone = 0, modifier = "M" }', "needs limits of size"),
        ("hole", 'position = { zone = 0.1, datums = ["A"], composite = true }', "refines a larger zone"),
        ("hole", 'total_runout = { zone = 0.1, datums = ["A"] }', "none of its datums has an axis"),
        ("hole", 'diameter = "h7"', "holes take capitals"),
        ("hole", 'diameter = ""', "diameter is ''"),
        ("hole", 'diameter = "Q7"', "not one of the ISO 286 classes"),
        ("hole, bore", "diameter = 0.1", "differ in diameter"),
        ("left, top", "distance = 0.1", "has no distance"),
        ("hole", "roundness = { zone = 1, number = 3 }\ncylindricity = { zone = 1, number = 3 }", "number 3"),
    ],
)
def test_invalid_tolerance_error_names_it(faces, body, expected_message):
    with pytest.raises(InputError, match=f"^block.toml.*{re.escape(expected_message)}"):
        assign_limits(DATUMS + format_entry(faces, body))


def test_typed_variants_give_the_same_characteristics():
    clean = format_entry("top", 'surface_profile = { zone = 0.1, datums = ["A", "B"] }')
    typed = format_entry("top", 'Surface-Profile = { Zone = 0.1, DATUMS = ["a", " b"] }')
    assert assign_limits(DATUMS + typed).characteristics == assign_limits(DATUMS + clean).characteristics


def test_stored_position_keeps_its_meaning_as_a_radius():
    toml = format_entry("hole", "position = 0.1")
    zones = [assign_limits(prefix + toml).characteristics[0].zone.size_mm for prefix in ("", RADIUS_LINE)]
    assert zones == [0.1, 0.2]


def test_every_characteristic_has_its_own_number():
    toml = format_entry("top", "flatness = { zone = 0.1, number = 7 }") + format_entry(
        "hole", "diameter = 0.1"
    )
    characteristics = assign_limits(toml).characteristics
    assert [item.number for item in characteristics] == list(range(7, 7 + len(characteristics)))
    assert [item.source for item in characteristics[:3]] == ["limits", "limits", "general"]


def test_limits_file_overrides_pmi_of_same_type_and_face():
    top, hole, other = (int(find_face(name)) for name in ("top", "hole", "other hole"))
    flatness = Characteristic("flatness", ((top,),), Zone(0.5), number=1, source="step")
    pattern = replace(flatness, type="cylindricity", features=(tuple(sorted((hole, other))),), number=2)
    unread = replace(flatness, features=(), number=3, unevaluated_reason="it has no face")
    toml = (
        "ignore = [3]\n" + format_entry("top", "flatness = 0.1") + format_entry("hole", "cylindricity = 0.2")
    )
    resolved = resolve_limits(
        get_nominal_model(get_block()), parse_limits(toml=toml), Drawing((), (flatness, pattern, unread))
    )
    assert [(item.number, item.source, item.faces) for item in resolved.drawing.characteristics] == [
        (1, "limits", (top,)),
        (2, "step", (other,)),
        (4, "limits", (hole,)),
    ]


@pytest.mark.parametrize(
    ("inherited_body", "body"),
    [
        (
            'perpendicularity = { zone = 0.5, datums = ["A"] }',
            'perpendicularity = { zone = 0.1, datums = ["B"] }',
        ),
        ("flatness = { zone = 0.05, per = 5 }", "flatness = 0.1"),
    ],
)
def test_limits_file_keeps_pmi_that_is_another_requirement(inherited_body, body):
    (inherited,) = assign_limits(DATUMS + format_entry("front", inherited_body)).drawing.characteristics
    limits = parse_limits(toml=DATUMS + format_entry("front", body))
    resolved = resolve_limits(
        get_nominal_model(get_block()), limits, Drawing((), (replace(inherited, source="step"),))
    )
    assert [item.source for item in resolved.drawing.characteristics] == ["step", "limits"]


def test_datum_or_waiver_alone_states_no_limit():
    assert not parse_limits(toml=DATUMS + format_entry("hole", "ignore = true")).is_user_defined
    assert parse_limits(toml=format_entry("top", "flatness = 0.1")).is_user_defined


def test_flatness_in_limits_file_does_not_relax_general_sizes():
    plain, stated = (
        [item.limits for item in assign_limits(toml).characteristics if item.type == "distance"]
        for toml in ("", format_entry("top", "flatness = 0.5"))
    )
    assert stated == plain
