import csv
import io

import numpy as np
import pytest

from partsight.errors import InputError
from partsight.geometry.model import Model
from partsight.inspection.characteristics.limits_file import Limits, parse_limits
from partsight.inspection.features.feature_list import list_features
from partsight.inspection.features.nominal import NominalModel
from partsight.reports.exports import export_features_csv
from tests.generators import faults, parts
from tests.inspection.conftest import (
    get_bracket,
    get_dented_points,
    get_failed_features,
    get_feature,
    get_nominal_points,
    run_inspection,
    simulate_points,
)

SMALL, MIDDLE, LARGE = parts.BRACKET_BASE_HOLES


@pytest.mark.parametrize(
    ("tolerance_class", "length", "expected_mm"),
    [("m", 6, 0.1), ("m", 6.000001, 0.1), ("m", 6.1, 0.2), ("f", 100, 0.15), ("C", 30, 0.5), ("v", 500, 4)],
)
def test_iso_2768_class_gives_linear_tolerance(tolerance_class, length, expected_mm):
    assert parse_limits(tolerance_class=tolerance_class).get_linear_tolerance(length) == expected_mm


def test_default_limits_use_each_size_row_and_largest_dimension_for_surfaces():
    result = run_inspection(
        parts.make_bracket(base_holes=[(20, 10, 4.15), MIDDLE, (36, 28, 10.15)]), limits=Limits()
    )
    assert [feature.name for feature in get_failed_features(result)] == ["hole 4"]
    assert get_feature(result, "plane 1").measurements[0].upper_mm == 0.3
    assert "ISO 2768-m" in result.limits
    assert run_inspection(get_dented_points(), limits=Limits()).verdict == "fail"


def test_tolerance_argument_overrides_limits_file():
    assert parse_limits(toml='class = "c"').get_linear_tolerance(10) == 0.5
    assert parse_limits(0.05, toml='class = "c"').get_linear_tolerance(10) == 0.05


@pytest.mark.parametrize("selector", ['name = "Hole 1"', "at = [36, 28, 3]", "at = [41, 28, 2]"])
def test_feature_limit_applies_by_name_or_point(selector):
    limits = parse_limits(0.2, toml=f"[[feature]]\n{selector}\ndiameter = [0.05, 0.1]")
    (hole,) = get_failed_features(run_inspection(get_nominal_points(), limits=limits))
    assert (hole.name, hole.measurements[0].lower_mm) == ("hole 1", pytest.approx(10.05))


def test_limits_file_is_case_insensitive():
    toml = 'Class = "F"\n[[Feature]]\nName = "Hole 1"\nDIAMETER = 0.05'
    assert parse_limits(toml=toml) == parse_limits(toml=toml.lower())


def test_wide_feature_limit_widens_its_surface_interval():
    limits = parse_limits(0.2, toml='[[feature]]\nname = "hole 3"\nposition = 1.6')
    assert (
        run_inspection(parts.make_bracket(base_holes=[SMALL, (48.5, 12, 6), LARGE]), limits=limits).verdict
        == "pass"
    )


def test_profile_limit_overrides_general_tolerance():
    limits = parse_limits(1.0, toml="[[feature]]\nat = [18, 28, 6]\nprofile = 0.3")
    assert [
        item.kind for item in get_failed_features(run_inspection(get_dented_points(), limits=limits))
    ] == [
        "plane",
        "patch",
    ]


@pytest.mark.parametrize(
    ("profile", "verdict"), [("[0.1, 0.3]", "fail"), ("[-0.3, -0.1]", "fail"), ("[-0.1, 0.3]", "pass")]
)
def test_profile_limit_may_exclude_nominal(profile, verdict):
    limits = parse_limits(0.2, toml=f"[[feature]]\nat = [18, 28, 6]\nprofile = {profile}")
    result = run_inspection(get_nominal_points(), limits=limits)
    assert result.verdict == verdict
    measured = [row["profile_mm"] for row in csv.DictReader(io.StringIO(export_features_csv([result])))]
    assert [float(value) for value in measured if value] == [pytest.approx(0, abs=0.04)]


def test_noise_above_face_limit_is_incomplete():
    limits = parse_limits(0.2, toml="[[feature]]\nat = [18, 28, 6]\nprofile = 0.03")
    dented = faults.add_bump(get_bracket(), (18, 28, 6), (0, 0, 1), -0.07, 4.0)
    result = run_inspection(dented, limits=limits, analytic=False, noise_mm=0.05)
    assert result.verdict == "incomplete"
    assert "too much noise" in result.reasons[0]


@pytest.mark.parametrize(
    ("datums", "offset_at_far_end"),
    [("[[30, 20, 0], [30, 0, 3], [0, 30, 20]]", 0.16), ("[[30, 20, 0], [30, 0, 3], [60, 20, 3]]", 0.0)],
)
def test_datum_planes_define_the_reference_frame(datums, offset_at_far_end):
    result = run_inspection(
        parts.make_bracket(length=60.16), limits=parse_limits(0.3, toml=f"datums = {datums}")
    )
    end = next(item for item in result.features if item.kind == "plane" and item.centre_mm[0] > 59.9)
    assert end.measurements[0].measured_mm == pytest.approx(offset_at_far_end, abs=0.01)
    assert get_feature(result, "hole 1").measurements[1].measured_mm == pytest.approx(
        2 * (0.16 - offset_at_far_end), abs=0.03
    )


def test_datum_hole_is_centred_regardless_of_diameter():
    actual = parts.make_bracket(base_holes=[SMALL, MIDDLE, (36.15, 28, 10.1)])
    result = run_inspection(
        actual, limits=parse_limits(0.3, toml='datums = [[30, 20, 0], "hole 1", [30, 0, 3]]')
    )
    assert get_feature(result, "hole 1").measurements[1].measured_mm < 0.03
    assert get_feature(result, "hole 3").measurements[1].measured_mm == pytest.approx(0.3, abs=0.03)


def test_unseen_datum_is_reported():
    from_above = simulate_points(get_bracket(), all_round=False, up=np.array([0.0, 0, 1]))
    assert (
        "datum" in run_inspection(from_above, limits=parse_limits(toml="datums = [[30, 20, 0]]")).reasons[0]
    )


def test_feature_names_are_independent_of_tessellation():
    coarse = parts.make_bracket(segments=24)
    shuffled = Model(coarse.vertices, np.random.default_rng(0).permutation(coarse.triangles))
    for first, second in zip(
        list_features(NominalModel(get_bracket())), list_features(NominalModel(shuffled)), strict=True
    ):
        assert first.name == second.name
        assert first.locations == pytest.approx(second.locations, abs=2)


@pytest.mark.parametrize(
    ("toml", "expected_message"),
    [
        ("tolerance = ", "not valid TOML"),
        ("tolerance = 0,1", "numbers as 0.1"),
        ("tolerance = 0.1\nTolerance = 1", "two ways"),
        ("tolerence = 0.1", "not a setting"),
        ("tolerance = -1", "above zero"),
        ("tolerance = nan", "above zero"),
        ('tolerance = 0.1\nclass = "f"', "give one"),
        ('class = "x"', "f, m, c or v"),
        ('[feature]\nname = "hole 1"', "double brackets"),
        ('[[feature]]\nname = "hole 1"', "and a limit"),
        ('[[feature]]\nname = "hole 9"\nposition = 1', "no 'hole 9'"),
        ('[[feature]]\nname = "hole 1"\nflatness = 1', "has no flatness"),
        ('[[feature]]\nname = "hole 1"\ndiameter = [9.9, 10.1]', "differences from nominal"),
        ("[[feature]]\nat = [500, 0, 0]\noffset = 1", "picks no feature"),
        ("".join(f'[[feature]]\nname = "hole 1"\nform = {mm}\n' for mm in (0.1, 1)), "two form limits"),
        ('datums = ["distance 1"]', "a plane, a hole or a boss"),
    ],
)
def test_invalid_limits_file_error_names_file_and_cause(toml, expected_message):
    with pytest.raises(InputError, match=expected_message) as error:
        run_inspection(get_nominal_points(), limits=parse_limits(toml=toml, source="bracket.toml"))
    assert "bracket.toml" in str(error.value)
