"""Verdicts: no defective part passes, and the reasons name the defect."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from manifold3d import Manifold

from partsight.geometry.pose import apply_pose, make_rotation_pose
from partsight.geometry.scan import Scan
from partsight.geometry.scan_simulator import simulate_scan
from partsight.geometry.segmentation.face_recovery import recover_faces
from partsight.inspection.characteristics.limits_file import Limits, parse_limits
from partsight.inspection.pipeline import inspect_scan
from partsight.reports.html_report import render_html_report
from tests.generators import faults, parts
from tests.generators.parts import BRACKET_BASE_HOLES, convert_to_model, make_bracket_solid, make_rod
from tests.generators.scenes import compute_pose_distance
from tests.inspection.conftest import (
    LIMITS,
    get_bracket,
    get_failed_features,
    get_feature,
    get_nominal_points,
    run_inspection,
    simulate_points,
)

SMALL, MIDDLE, LARGE = BRACKET_BASE_HOLES


def make_box(size, corner):
    return Manifold.cube(size).translate(corner)


def test_good_part_passes_with_every_feature_measured(passing_inspection):
    assert (passing_inspection.verdict, passing_inspection.reasons) == ("pass", ())
    assert {feature.status for feature in passing_inspection.features} == {"pass"}
    holes = [feature.diameter_mm for feature in passing_inspection.features if feature.kind == "hole"]
    assert holes == pytest.approx([10, 8, 6, 4], abs=0.02)
    distances = [
        item.measurements[0].measured_mm for item in passing_inspection.features if item.kind == "distance"
    ]
    assert distances == pytest.approx([60, 40, 30, 6, 6], abs=0.02)
    assert passing_inspection.coverage > 0.99
    assert pickle.loads(pickle.dumps(passing_inspection)).as_dict() == passing_inspection.as_dict()


def test_inspection_from_random_pose_is_deterministic():
    simulated = simulate_scan(get_bracket(), 3, all_round=True, noise_mm=0.02, spacing_mm=0.8)
    first, second = (inspect_scan(simulated.scan, parts.make_bracket(), LIMITS) for _ in range(2))
    assert first.verdict == "pass"
    assert first.as_dict() == second.as_dict()
    assert compute_pose_distance(first.pose, simulated.pose, simulated.scan.points) < 0.005
    assert np.linalg.det(first.pose) == pytest.approx(1, abs=1e-9)


def test_good_part_passes_from_wrong_initial_pose():
    upside_down = make_rotation_pose((np.pi, 0, 0), (30, 20, 3))
    assert inspect_scan(Scan(get_nominal_points()), get_bracket(), LIMITS, pose=upside_down).verdict == "pass"


def test_absent_hole_has_status_missing():
    result = run_inspection(parts.make_bracket(base_holes=[MIDDLE, LARGE]))
    assert [(item.status, item.nominal_diameter_mm) for item in get_failed_features(result)] == [
        ("missing", pytest.approx(4))
    ]


def test_absent_boss_has_status_missing():
    result = run_inspection(
        get_bracket(),
        recover_faces(convert_to_model(make_bracket_solid() + make_rod(6, 9).translate((50, 30, 0)))),
    )
    assert get_feature(result, "boss 1").status == "missing"


@pytest.mark.parametrize(
    ("bore", "verdict"), [(10.3, "fail"), (10.23, "fail"), (9.77, "fail"), (10.17, "pass")]
)
def test_bore_diameter_determines_verdict(bore, verdict):
    result = run_inspection(parts.make_bracket(base_holes=[SMALL, MIDDLE, (36, 28, bore)]))
    assert result.verdict == verdict
    assert get_feature(result, "hole 1").diameter_mm == pytest.approx(bore, abs=0.02)
    assert [item.name for item in get_failed_features(result)] == ["hole 1"] * (verdict == "fail")


def test_value_on_limit_is_incomplete():
    result = run_inspection(parts.make_bracket(base_holes=[SMALL, MIDDLE, (36, 28, 10.2)]))
    assert result.verdict == "incomplete"
    assert "too near the limit" in result.reasons[0]


@pytest.mark.parametrize("offset_mm", [0.26, 0.5, 1.5])
def test_displaced_hole_fails_on_position(offset_mm):
    result = run_inspection(parts.make_bracket(base_holes=[SMALL, (48 + offset_mm, 12, 6), LARGE]))
    hole = get_failed_features(result)[0]
    assert (hole.name, hole.diameter_mm) == ("hole 3", pytest.approx(6, abs=0.02))
    assert hole.measurements[1].measured_mm == pytest.approx(2 * offset_mm, abs=0.06)


def test_dent_is_measured_without_biasing_pose(dented_inspection):
    (patch,) = [feature for feature in dented_inspection.features if feature.kind == "patch"]
    assert (patch.status, patch.material) == ("fail", "missing")
    assert patch.centre_mm == pytest.approx((18, 28, 5.5), abs=1.2)
    assert patch.depth_mm == pytest.approx(-0.5, abs=0.04)
    assert patch.area_mm2 == pytest.approx(np.pi * 2 * 15 * 0.3, rel=0.3)
    assert compute_pose_distance(dented_inspection.pose, np.eye(4), get_bracket().vertices) < 0.005


LOCAL_FAULTS = {
    "lump": (lambda: make_bracket_solid() + Manifold.sphere(2, 32).translate((25, 20, 5)), "excess"),
    "burr": (lambda: make_bracket_solid() + make_box((8, 0.2, 1.2), (30, 0, 5.9)), "excess"),
    "pin": (lambda: make_bracket_solid() + make_rod(0.8, 10).translate((25, 20, 0)), "excess"),
    "scratch": (lambda: make_bracket_solid() - make_box((25, 0.8, 1), (10, 18, 5.6)), "missing"),
    "chipped corner": (
        lambda: make_bracket_solid() - Manifold.sphere(2.5, 32).translate((60, 0, 6)),
        "missing",
    ),
    "hole not through": (lambda: make_bracket_solid() + make_rod(6.2, 1).translate((48, 12, 0)), "excess"),
    "brim": (
        lambda: (
            make_bracket_solid() + make_box((72, 52, 0.6), (-6, -6, 0)) - make_box((58, 38, 3), (1, 1, -1))
        ),
        "excess",
    ),
}


@pytest.mark.parametrize("fault", LOCAL_FAULTS)
def test_local_fault_is_a_patch(fault):
    make, material = LOCAL_FAULTS[fault]
    assert material in [
        feature.material
        for feature in get_failed_features(run_inspection(convert_to_model(make()), analytic=False))
    ]


@pytest.mark.parametrize(
    ("width", "thickness", "verdict"),
    [(6, 0.6, "fail"), (6, 0.2, "fail"), (3, 0.1, "fail"), (3, 0.01, "incomplete"), (25, 0.2, "incomplete")],
)
def test_brim_or_flash_prevents_pass(width, thickness, verdict):
    sheet = make_box((60 + 2 * width, 40 + 2 * width, thickness), (-width, -width, 0))
    actual = convert_to_model(sheet - make_box((58, 38, 3), (1, 1, -1)) + make_bracket_solid())
    result = run_inspection(actual, analytic=False)
    assert result.verdict == verdict
    assert ("excess material" if verdict == "fail" else "flash or a brim") in " ".join(result.reasons)


@pytest.mark.parametrize(("width", "limits"), [(0.35, LIMITS), (0.55, Limits())])
def test_uncut_narrow_slit_is_incomplete(width, limits):
    block = Manifold.cube((40, 30, 8))
    slit = recover_faces(convert_to_model(block - make_box((width, 50, 8), (20, -5, 4))))
    assert run_inspection(slit, slit, limits, spacing_mm=0.3).verdict == "pass"
    assert run_inspection(convert_to_model(block), slit, limits, spacing_mm=0.3).verdict == "incomplete"


@pytest.mark.parametrize("step", [3.0, -2.0])
def test_step_defect_with_unseen_sides_is_measured(step):
    points = get_nominal_points().copy()
    points[np.linalg.norm(points - (18, 28, 6), axis=1) < 4, 2] += step
    (patch,) = [feature for feature in get_failed_features(run_inspection(points)) if feature.kind == "patch"]
    assert patch.depth_mm == pytest.approx(step, abs=0.05)


def test_drafted_hole_diameter_is_measured_at_mid_length():
    def make_moulded_block(bore):
        return convert_to_model(
            Manifold.cube((30, 30, 10), True)
            - Manifold.cylinder(12, bore / 2 - 0.3, bore / 2 + 0.3, 64, True)
        )

    (hole,) = get_failed_features(run_inspection(make_moulded_block(10.3), make_moulded_block(10)))
    assert (hole.nominal_diameter_mm, hole.diameter_mm) == pytest.approx((10, 10.3), abs=0.01)


def test_offset_face_fails_its_distance():
    result = run_inspection(parts.make_bracket(length=60.3))
    assert get_feature(result, "distance 1").measurements[0].measured_mm == pytest.approx(60.3, abs=0.02)
    assert get_feature(result, "distance 1").status == "fail"


def test_bent_sheet_fails():
    flat = Manifold.cube((60, 40, 0.5))
    bent = flat.refine_to_length(3).warp(
        lambda vertex: (vertex[0], vertex[1], vertex[2] + 0.8 * (vertex[0] / 30 - 1) ** 2)
    )
    assert run_inspection(convert_to_model(bent), convert_to_model(flat), analytic=False).verdict == "fail"


def test_extra_hole_in_a_sheet_thinner_than_the_tolerance_does_not_pass():
    sheet = parts.make_plate((60, 40, 0.3), holes=[])
    assert run_inspection(sheet, sheet, spacing_mm=0.4).verdict == "pass"
    assert (
        run_inspection(parts.make_plate((60, 40, 0.3), holes=[(20, 20, 5)]), sheet, spacing_mm=0.4).verdict
        != "pass"
    )


SHEET = Manifold.cube((130, 40, 0.8))  # ISO 2768-m allows its surface 0.5 mm.


@pytest.mark.parametrize(
    "cut",
    [
        make_rod(3, 9).translate((40, 20, -3)),
        make_box((30, 1.5, 9), (40, 20, -3)),
        make_box((3, 4, 9), (40, -1, -3)),
    ],
)
def test_small_cut_through_thin_sheet_is_incomplete(cut):
    result = run_inspection(convert_to_model(SHEET - cut), convert_to_model(SHEET), Limits(), spacing_mm=0.6)
    assert result.verdict == "incomplete"
    assert "hole or notch" in result.reasons[0]


def test_bowed_sheet_with_outliers_passes():
    bowed = SHEET.refine_to_length(5).warp(
        lambda vertex: (*vertex[:2], vertex[2] + 0.4 * (vertex[0] / 65 - 1) ** 2)
    )
    points = simulate_points(convert_to_model(bowed), analytic=False, spacing_mm=0.6)
    noisy_points = faults.add_outliers(points, np.random.default_rng(0), 0.02, 0.3)
    assert run_inspection(noisy_points, convert_to_model(SHEET), Limits()).verdict == "pass"


@pytest.mark.parametrize(("factor", "expected_reason"), [(1.01, "1.00% oversize"), (0.98, "2.00% undersize")])
def test_scaled_part_reports_scale_error(factor, expected_reason):
    result = run_inspection(faults.scale_model(get_bracket(), factor))
    assert result.verdict == "fail"
    assert expected_reason in result.reasons[0]


@pytest.mark.parametrize(("diameter_mm", "z_mm"), [(2.5, -5), (5, -5), (6, 3)])
def test_extra_hole_is_one_finding_of_kind_hole(diameter_mm, z_mm):
    actual = convert_to_model(make_bracket_solid() - make_rod(diameter_mm, 20).translate((25, 20, z_mm)))
    (hole,) = get_failed_features(run_inspection(actual, analytic=False))
    assert (hole.name, hole.kind) == ("extra hole 1", "hole")
    assert hole.diameter_mm == pytest.approx(diameter_mm, abs=0.05)
    assert hole.centre_mm[:2] == pytest.approx((25, 20), abs=0.1)


def test_mirrored_part_is_diagnosed():
    result = inspect_scan(
        Scan(simulate_points(parts.mirror_model(parts.make_bracket()))), get_bracket(), LIMITS
    )
    assert result.verdict == "fail"
    assert "mirror image" in result.reasons[0]


@pytest.mark.parametrize(
    ("actual", "model"),
    [
        (parts.make_bolt(length=35), parts.make_bolt()),
        (parts.make_bolt(), parts.make_bolt(length=35)),
        (parts.make_washer(outer=24), parts.make_washer()),
        (parts.make_nut(), parts.make_bushing()),
        (parts.make_pebble(1), parts.make_pebble(2)),
    ],
)
def test_wrong_part_fails(actual, model):
    assert inspect_scan(Scan(simulate_points(actual, analytic=False)), model, LIMITS).verdict == "fail"


@pytest.mark.parametrize("name", ["bushing", "bolt-8x30", "elbow", "knob", "pebble"])
def test_curved_parts_pass(name):
    model = recover_faces(parts.make_sample_parts()[name])
    assert run_inspection(model, model).verdict == "pass"


def test_single_view_reports_unseen_faces():
    result = run_inspection(get_bracket(), all_round=False, table=True, up=np.array([0.0, 0, 1]))
    assert (result.verdict, get_failed_features(result)) == ("incomplete", [])
    underside = next(
        item for item in result.features if item.kind == "plane" and abs(item.centre_mm[2]) < 1e-6
    )
    assert (
        underside.status,
        underside.required,
        underside.remark,
    ) == ("not-seen", True, "was not seen")
    assert 0.2 < result.coverage < 0.6


def test_scan_gap_is_incomplete():
    points = get_nominal_points()
    result = run_inspection(points[np.linalg.norm(points - (18, 28, 6), axis=1) > 5])
    assert result.verdict == "incomplete"
    assert "could hide a defect" in result.reasons[0]


def test_closed_cavity_is_not_required():
    model = recover_faces(
        convert_to_model(Manifold.cube((30, 20, 12)) - make_rod(6, 4).translate((10, 10, 4)))
    )
    result = run_inspection(model, model)
    hole = get_feature(result, "hole 1")
    assert (result.verdict, hole.status, hole.required) == ("pass", "not-seen", False)


@pytest.mark.parametrize("noise_mm", [0.12, 0.4])
def test_excessive_noise_is_reported(noise_mm):
    result = run_inspection(get_bracket(), noise_mm=noise_mm)
    assert result.verdict == "incomplete"
    assert "noise" in result.reasons[0]


def test_noisy_face_is_incomplete():
    points = get_nominal_points().copy()
    end = points[:, 0] > 59.9
    points[end, 0] += np.random.default_rng(0).normal(0, 0.2, end.sum())
    assert run_inspection(points).verdict == "incomplete"


def test_sparse_scan_is_reported():
    result = run_inspection(get_nominal_points()[::25])
    assert result.verdict == "incomplete"
    assert "apart" in result.reasons[0]


@pytest.mark.parametrize("factor", [0.001, 1 / 25.4, 25.4, 1000])
def test_wrong_units_never_pass(factor):
    result = inspect_scan(Scan(factor * get_nominal_points()), get_bracket(), LIMITS)
    assert result.verdict == "incomplete"
    assert "units" in result.reasons[0]


@pytest.mark.parametrize("sides", [(80, 80, 80), (80, 80, 0), (80, 0, 0)])
@pytest.mark.parametrize("count", [40, 3000])
def test_random_points_do_not_pass_and_render_a_report(sides, count):
    result = inspect_scan(Scan(np.random.default_rng(0).random((count, 3)) * sides), get_bracket(), LIMITS)
    assert result.verdict != "pass"
    assert result.verdict.upper() in render_html_report(result)
    json.dumps(result.as_dict(), allow_nan=False)


def test_clutter_and_outliers_are_not_defects():
    rng = np.random.default_rng(0)
    support_plane = rng.uniform((-30, -30, 0), (90, 70, 0), (20_000, 3)) + rng.normal(0, 0.02, (20_000, 3))
    outliers = rng.uniform((-10, -10, -10), (70, 50, 40), (600, 3))
    neighbour = simulate_points(parts.make_nut(), spacing_mm=0.7) + np.array([30, 54, 0])
    result = run_inspection(
        np.vstack(
            [faults.add_outliers(get_nominal_points(), rng, 0.01, 1.0), support_plane, outliers, neighbour]
        )
    )
    assert result.verdict == "pass"
    assert max(-result.deviation_mm.min, result.deviation_mm.max) < 0.2
    assert len(result.notes) == 2


def test_slender_part_pose_is_not_biased_by_support_plane():
    bolt = recover_faces(parts.make_bolt(5, 120))
    result = run_inspection(bolt, bolt, table=True, spacing_mm=0.7, up=np.array([0.0, 1, 0]))
    assert (get_failed_features(result), result.deviation_mm.rms) == ([], pytest.approx(0.015, abs=0.01))


def test_lump_is_detected_among_clutter():
    lumpy = convert_to_model(LOCAL_FAULTS["lump"][0]())
    result = run_inspection(
        lumpy, analytic=False, table=True, up=np.array([0.0, 0, 1]), outlier_fraction=0.02
    )
    (patch,) = [feature for feature in get_failed_features(result) if feature.kind == "patch"]
    assert patch.depth_mm == pytest.approx(1.0, abs=0.15)
    assert patch.depth_mm + patch.measurements[0].uncertainty_mm > result.deviation_mm.max - 0.03


def test_rounded_edges_and_duplicate_points_are_not_defects():
    rounded = faults.sample_visible_points(get_bracket(), 30_000, np.random.default_rng(0), round_edges=True)
    assert run_inspection(np.tile(rounded, (3, 1))).verdict == "pass"


def test_scan_far_from_origin_passes():
    distant_pose = make_rotation_pose((0.3, 1, 2), (4e5, 1e5, 0))
    assert (
        inspect_scan(Scan(apply_pose(distant_pose, get_nominal_points())), get_bracket(), LIMITS).verdict
        == "pass"
    )


@pytest.mark.parametrize("faceted", [False, True])
def test_coarse_tessellation_adds_no_error(faceted):
    model = recover_faces(parts.make_washer(outer=40, bore=20, thickness=5, segments=24))
    result = run_inspection(model, model, Limits(0.05), noise_mm=0.002, faceted=faceted)
    assert result.verdict == "pass"
    assert result.deviation_mm.rms < 0.004
    assert get_feature(result, "hole 1").diameter_mm == pytest.approx(20, abs=0.002)


def test_inexact_face_is_measured_against_its_triangles():
    """Such a face arises when many nearly coaxial segments are merged into one cylinder."""
    straight = recover_faces(convert_to_model(make_rod(10, 40).refine_to_length(4)))
    sideways = 0.5 * (straight.vertices[:, 2:] / 10 - 3).clip(min=0) ** 2
    bent = replace(straight, vertices=straight.vertices + sideways * (1, 0, 0))
    assert run_inspection(bent, bent).verdict == "pass"
    assert run_inspection(straight, bent).verdict == "fail"


def test_uncertainties_bound_errors_tightly():
    errors = [
        abs(item.measured_mm - item.nominal_mm) / item.uncertainty_mm
        for seed in range(4)
        for feature in run_inspection(get_bracket(), seed=seed, noise_mm=0.05).features
        for item in feature.measurements
    ]
    assert np.mean(np.array(errors) < 1) > 0.98
    assert np.mean(errors) > 0.1


def test_unapplied_cad_tolerances_are_a_reason_or_a_note():
    model = replace(get_bracket(), has_own_tolerances=True)
    without_limits = run_inspection(get_nominal_points(), model, Limits())
    assert (without_limits.verdict, without_limits.notes) == ("incomplete", ())
    assert "no limits were given" in without_limits.reasons[0]
    with_limits = run_inspection(get_nominal_points(), model, parse_limits(0.2))
    assert with_limits.verdict == "pass"
    assert "tolerances of its own" in with_limits.notes[0]
