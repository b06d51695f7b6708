"""Two-point sizes, derived sizes and their general tolerances."""

from collections import Counter
from functools import cache

import numpy as np
import pytest
from manifold3d import CrossSection, Manifold

from partsight.errors import InputError
from partsight.geometry.model import Model
from partsight.geometry.pose import apply_pose, make_rotation_pose
from partsight.geometry.segmentation.face_recovery import recover_faces
from partsight.inspection.characteristics.limits_file import Limits, parse_limits
from partsight.inspection.characteristics.tolerance_assignment import FeatureTolerances
from partsight.inspection.features.derived_sizes import MAX_SIZE_COUNT
from partsight.inspection.features.feature_list import list_features
from partsight.inspection.features.nominal import NominalModel
from partsight.inspection.result import DERIVED_KINDS
from tests.generators.parts import convert_to_model, make_rod
from tests.inspection.conftest import (
    get_bracket,
    get_failed_features,
    get_feature,
    run_inspection,
    simulate_points,
)


def make_box(size, corner=(0, 0, 0)):
    return Manifold.cube(size).translate(corner)


def make_block(step=2.0, pocket=3.0, seat=12.0, pitch=14.0, chamfer=0.5, fillet=3.0, countersink=0.6):
    """Return a 50 x 36 x 8 block with one of each derived size."""
    outline = CrossSection([[(chamfer, 0), (50, 0), (50, 36), (0, 36), (0, chamfer)]])
    corner = make_box((9, 9, 20), (50 - fillet, 36 - fillet, -5))
    solid = outline.extrude(8) - (corner - make_rod(2 * fillet, 30).translate((50 - fillet, 36 - fillet, -9)))
    solid += make_rod(8, 8 + step).translate((10, 26, 0))
    solid -= make_box((10, 10, 9), (24, 21, 8 - pocket)) + make_rod(seat, 20).translate((50, 14, -5))
    for x in (22 - pitch / 2, 22 + pitch / 2):
        solid -= make_rod(5, 20).translate((x, 9, -5))
    cone = Manifold.cylinder(3, 0.5 + countersink, 3.5 + countersink, 96)
    return convert_to_model(solid - cone.translate((22 - pitch / 2, 9, 6)))


@cache
def get_block():
    return recover_faces(make_block())


@cache
def get_block_points():
    return simulate_points(get_block(), spacing_mm=0.3, noise_mm=0.01)


def inspect_block(**sizes):
    return run_inspection(
        make_block(**sizes), get_block(), Limits(), spacing_mm=0.3, noise_mm=0.01, analytic=False
    )


def test_nominal_block_passes_with_each_derived_size_measured():
    result = run_inspection(get_block_points(), get_block(), Limits())
    assert result.verdict == "pass"
    sizes = [item for item in result.features if item.kind in DERIVED_KINDS and item.kind != "angle"]
    assert {item.status for item in sizes} == {"pass"}
    limits = [(item.kind, item.measurements[0].nominal_mm, item.measurements[0].upper_mm) for item in sizes]
    expected = {
        ("step", 2, 2.1),
        ("step", 3, 3.1),
        ("pitch", 14, 14.2),
        ("arc", 12, 12.2),
        ("radius", 3, 3.2),
    }
    expected |= {("chamfer", 0.5, 0.7), ("chamfer", 0.6, 0.8)}
    assert expected <= {(kind, round(nominal, 2), round(upper, 2)) for kind, nominal, upper in limits}


@pytest.mark.parametrize(
    ("parameter", "value", "kind", "expected_mm"),
    [
        ("step", 2.15, "step", 2.15),
        ("pocket", 2.85, "step", 2.85),
        ("seat", 12.3, "arc", 12.3),
        ("pitch", 14.3, "pitch", 14.3),
        ("fillet", 3.4, "radius", 3.4),
        ("fillet", 2.6, "radius", 2.6),
        ("chamfer", 0.0, "chamfer", 0.0),
        ("chamfer", 0.8, "chamfer", 0.8),
        ("countersink", 0.0, "chamfer", 0.0),
    ],
)
def test_derived_size_outside_its_class_fails(parameter, value, kind, expected_mm):
    failures = [
        item for item in get_failed_features(inspect_block(**{parameter: value})) if item.kind == kind
    ]
    assert [item.measurements[0].measured_mm for item in failures] == [pytest.approx(expected_mm, abs=0.08)]


def test_missing_fillet_fails():
    result = run_inspection(
        make_block(fillet=0.001),
        make_block(fillet=0.7),
        Limits(),
        analytic=False,
        spacing_mm=0.2,
        noise_mm=0.01,
    )
    assert "radius" in [item.kind for item in get_failed_features(result)]


def test_drilled_depth_is_measured_to_the_rim_of_the_cone():
    def make_drilled(depth):
        drill = make_rod(10, 9, 96) + Manifold.cylinder(3, 0, 5, 96).translate((0, 0, -3))
        return convert_to_model(make_box((32, 20, 10)) - drill.translate((10, 10, 10 - depth)))

    (step,) = get_failed_features(
        run_inspection(make_drilled(3.8), make_drilled(4), Limits(), analytic=False, spacing_mm=0.6)
    )
    assert (step.kind, step.measurements[0].measured_mm) == ("step", pytest.approx(3.8, abs=0.02))


def test_derived_sizes_within_their_class_pass():
    assert inspect_block(step=2.06, seat=12.12, pitch=14.12, chamfer=0.4, fillet=3.08).verdict == "pass"


def test_unresolved_chamfer_does_not_prevent_a_pass():
    model = recover_faces(make_block(chamfer=0.15))
    assert run_inspection(model, model, Limits(), spacing_mm=0.7).verdict == "pass"


@pytest.mark.parametrize(("error_deg", "verdict"), [(0.7, "fail"), (-0.7, "fail"), (0.3, "pass")])
def test_flange_angle_tolerance_depends_on_shorter_side(error_deg, verdict):
    def make_flange(angle_deg):
        leg = make_box((3, 30, 19), (0, 0, 1)).rotate((0, angle_deg, 0))
        return convert_to_model(make_box((45, 30, 3), (-5, 0, 0)) + leg)

    result = run_inspection(make_flange(error_deg), make_flange(0), Limits())
    assert result.verdict == verdict
    angles = [item.measurements[0].as_dict() for item in get_failed_features(result) if item.kind == "angle"]
    assert [(item["measured_deg"], item["upper_deg"]) for item in angles] == [
        (pytest.approx(90 - error_deg, abs=0.05), 90.5)
    ] * (verdict == "fail")


def make_plate(bore):
    return convert_to_model(make_box((30, 30, 8), (-15, -15, -4)) - bore)


@cache
def get_plate():
    return recover_faces(make_plate(make_rod(10, 8).translate((0, 0, -4))))


@pytest.mark.parametrize(
    ("bore", "expected_mm"),
    [
        (Manifold.cylinder(8, 4.87, 5.13, 96, True), (9.74, 10.26)),
        (Manifold.cylinder(8, 5, 5, 96, True).scale((1.026, 0.974, 1)), (9.74, 10.26)),
        (Manifold.cylinder(8, 5, 5, 96, True) + Manifold.cylinder(2.5, 5.15, 5.15, 96, True), (10, 10.3)),
    ],
    ids=["taper", "oval", "groove"],
)
def test_bore_fails_on_its_two_point_diameters(bore, expected_mm):
    result = run_inspection(make_plate(bore), get_plate(), Limits(), analytic=False, spacing_mm=0.3)
    diameter = get_feature(result, "hole 1").as_dict()["measurements"][0]
    assert (diameter["status"], diameter["measured_mm"]) == ("fail", pytest.approx(10, abs=0.1))
    assert (diameter["min_mm"], diameter["max_mm"]) == pytest.approx(expected_mm, abs=0.04)
    assert "greatest diameter" in result.reasons[0]


@pytest.mark.parametrize(("wedge_mm", "status"), [(0.13, "fail"), (0.07, "pass")])
def test_wedge_is_evaluated_against_explicit_limit(wedge_mm, status):
    points = simulate_points(get_plate())
    points[:, 2] *= 1 + wedge_mm / 8 * points[:, 0] / 15
    limits = parse_limits(0.3, toml='[[feature]]\nname = "distance 3"\ndistance = 0.1')
    (thickness,) = get_feature(run_inspection(points, get_plate(), limits), "distance 3").measurements
    assert thickness.status == status
    extremes = thickness.size_range.min_mm, thickness.size_range.max_mm
    assert extremes == pytest.approx((8 - wedge_mm, 8 + wedge_mm), abs=0.015)


def test_bowed_plate_keeps_its_thickness():
    points = simulate_points(get_plate())
    points[:, 2] += 0.2 * (points[:, 0] / 15) ** 2
    size_range = get_feature(run_inspection(points, get_plate()), "distance 3").measurements[0].size_range
    assert (size_range.min_mm, size_range.max_mm) == pytest.approx((8, 8), abs=0.02)


def test_short_bore_has_its_tilt_in_its_position():
    def make_sheet(tilt_deg):
        return convert_to_model(
            make_box((40, 40, 4), (-20, -20, -2))
            - make_rod(20, 20).translate((0, 0, -10)).rotate((tilt_deg, 0, 0))
        )

    result = run_inspection(make_sheet(np.degrees(np.arctan(0.25 / 2))), make_sheet(0), analytic=False)
    position = get_feature(result, "hole 1").measurements[1]
    assert (position.status, position.measured_mm) == ("fail", pytest.approx(0.5, abs=0.04))


def test_distance_is_not_extrapolated_beyond_its_points():
    points = get_block_points()
    # Of the underside, only a small and tilted patch in one corner remains.
    is_underside = points[:, 2] < 0.1
    points = points[~is_underside | (np.linalg.norm(points[:, :2] - (45, 30), axis=1) < 2)]
    points[:, 2] += (
        0.1 * (points[:, 0] - 45) * (points[:, 2] < 0.1) * (points[:, 0] > 42) * (points[:, 0] < 48)
    )
    result = run_inspection(points, get_block(), Limits(0.5))
    sizes = [item.measurements[0] for item in result.features if item.kind == "distance"]
    errors = [abs(item.measured_mm - item.nominal_mm) for item in sizes if item.measured_mm is not None]
    assert max(errors) <= result.deviation_mm.max - result.deviation_mm.min
    assert get_failed_features(result) == []


def test_hole_reports_the_depth_that_was_seen():
    model = recover_faces(convert_to_model(make_box((20, 20, 30)) - make_rod(4, 30).translate((10, 10, 6))))
    points = simulate_points(model)
    is_deep = (np.linalg.norm(points[:, :2] - 10, axis=1) < 3) & (points[:, 2] > 1) & (points[:, 2] < 26)
    hole = get_feature(run_inspection(points[~is_deep], model), "hole 1")
    assert (hole.length_mm, hole.seen_length_mm) == pytest.approx((24, 4), abs=0.3)
    assert "of its depth of 24.0 mm" in hole.remark


@pytest.mark.parametrize("rotation", [(0, 0, np.pi / 4), (0.4, -1.1, 2.0)])
@pytest.mark.parametrize(
    ("solid", "expected_mm"),
    [(make_box((100, 100, 5)), 100), (make_rod(100, 90), 100), (Manifold.sphere(50, 48), 100)],
)
def test_largest_dimension_is_independent_of_the_cad_frame(solid, expected_mm, rotation):
    model = convert_to_model(solid)
    rotated = Model(apply_pose(make_rotation_pose(rotation, (7, 8, 9)), model.vertices), model.triangles)
    assert NominalModel(rotated).max_dimension_mm == pytest.approx(expected_mm, abs=0.3)


def test_derived_size_count_is_bounded():
    holes = [
        make_rod(2, 9).translate((4 * (index % 12) + 4, 4 * (index // 12) + 4, -1)) for index in range(180)
    ]
    nominal = NominalModel(convert_to_model(make_box((52, 64, 3)) - sum(holes, Manifold())))
    assert 90 <= Counter(item.kind for item in list_features(nominal))["pitch"] <= MAX_SIZE_COUNT


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("hole 1", "diameter = 10"),
        ("hole 1", "diameter = 5"),
        ("hole 1", "diameter = [10, 0.1]"),
        ("hole 1", "diameter = [-0.1, 10]"),
        ("distance 1", "distance = 60.1"),
    ],
)
def test_nominal_typed_as_a_limit_is_refused_by_name(name, limit):
    limits = parse_limits(toml=f'[[feature]]\nname = "{name}"\n{limit}', source="bracket.toml")
    with pytest.raises(
        InputError, match=rf"bracket\.toml: {limit.split()[0]} = .* for {name} looks like a size"
    ):
        FeatureTolerances(NominalModel(get_bracket()), limits)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, False),
        ({"toml": "datums = []"}, False),
        ({"tolerance_class": "m"}, True),
        ({"toml": "tolerance = 1"}, True),
    ],
)
def test_limits_record_whether_the_user_gave_any(options, expected):
    assert parse_limits(**options).is_user_defined == expected


def test_bore_of_a_thin_wall_seen_from_outside_is_not_measured():
    tube = recover_faces(convert_to_model(make_rod(22, 12) - make_rod(20, 12)))
    points = simulate_points(tube, spacing_mm=0.25)
    radii = np.linalg.norm(points[:, :2], axis=1)
    points = points[(radii > 10.9) & (points[:, 2] > 3)]
    # The boundary of the scan curls past the middle of the wall.
    points[points[:, 2] < 3.4, :2] *= 10.4 / 11
    hole = get_feature(run_inspection(points, tube, Limits(0.3)), "hole 1")
    assert (hole.status, hole.diameter_mm) == ("not-seen", None)


@pytest.mark.parametrize(("depth_mm", "is_missing"), [(0.35, False), (0.0, True)])
def test_shallow_recess_is_missing_only_if_its_mouth_is_covered(depth_mm, is_missing):
    def make_recess(depth):
        return convert_to_model(make_box((30, 30, 8)) - make_rod(12, 5).translate((15, 15, 8 - depth)))

    result = run_inspection(make_recess(depth_mm), make_recess(0.6), Limits(0.3), spacing_mm=0.7)
    assert (get_feature(result, "hole 1").status == "missing") == is_missing
