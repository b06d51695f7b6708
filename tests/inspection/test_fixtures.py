from functools import cache

import numpy as np
import pytest
from manifold3d import Manifold

from partsight.geometry.segmentation.face_recovery import recover_faces
from partsight.inspection.characteristics.limits_file import parse_limits
from partsight.inspection.pipeline import inspect_scan
from tests.generators.parts import convert_to_model, make_bracket_solid, make_rod
from tests.generators.setups import FIXTURES, make_box, make_fixture, scan_scene
from tests.inspection.conftest import (
    LIMITS,
    get_dented_points,
    get_failed_features,
    get_nominal_points,
    run_inspection,
    simulate_points,
)


def make_block(bore_mm=10.0):
    block = make_box((-22, -14, 0), (22, 14, 10)) - make_box((-23, 8, 6), (0, 15, 11))
    return block - make_rod(bore_mm, 30).translate((9, -2, -5))


@cache
def get_block():
    return recover_faces(convert_to_model(make_block()))


def inspect_in_fixture(actual, kind):
    rng = np.random.default_rng(0)
    return inspect_scan(
        scan_scene(actual + make_fixture(kind, make_block(), rng), 0.7, rng), get_block(), LIMITS
    )


@pytest.mark.parametrize("kind", FIXTURES)
def test_good_part_in_a_fixture_is_incomplete(kind):
    result = inspect_in_fixture(make_block(), kind)
    assert result.verdict == "incomplete"
    assert "A fixture" in result.reasons[0]
    assert result.deviation_mm.max < 0.2


def test_putty_beside_a_part_is_a_fixture_when_the_table_is_cropped():
    putty = Manifold.sphere(7, 32).trim_by_plane((0, 0, 1), 0).translate((0, -14, 0))
    scan = scan_scene(make_block() + putty, 0.7, np.random.default_rng(0), table=False)
    assert inspect_scan(scan, get_block(), LIMITS).verdict == "incomplete"


def test_wide_bore_in_a_vise_fails_on_the_bore_alone():
    (cause,) = inspect_in_fixture(make_block(10.6), "vise").causes
    assert cause.features[0] == "hole 1"


def test_burr_on_a_part_in_a_vise_fails():
    result = inspect_in_fixture(make_block() + make_box((21.5, -8, 9), (22, 4, 11.2)), "vise")
    assert "excess" in [feature.material for feature in get_failed_features(result)]


def test_extra_boss_is_a_defect_and_not_a_fixture():
    actual = convert_to_model(make_bracket_solid() + make_rod(6, 14).translate((25, 20, 0)))
    assert run_inspection(actual, analytic=False).verdict == "fail"


def make_deep_block():
    return make_box((-15, -12, 0), (15, 12, 30)) - make_rod(8, 40).translate((3, 0, -5))


def test_dome_that_a_mesher_put_in_a_deep_hole_is_undecided():
    model = recover_faces(convert_to_model(make_deep_block()))
    points, rng = simulate_points(model), np.random.default_rng(0)
    is_unseen = (np.hypot(points[:, 0] - 3, points[:, 1]) < 4.5) & (np.abs(points[:, 2] - 15) < 9)
    dome = rng.normal(size=(1200, 3))
    dome *= 4 / np.linalg.norm(dome, axis=1, keepdims=True)
    dome += np.column_stack([np.full(1200, 3), np.zeros(1200), np.where(dome[:, 2] < 0, 24, 6)])
    result = run_inspection(np.vstack([points[~is_unseen], dome]), model)
    assert result.verdict == "incomplete"
    assert "mesher" in result.reasons[0]


def test_deep_hole_that_was_drilled_only_a_little_fails():
    actual = convert_to_model(make_deep_block() + make_rod(8.2, 26).translate((3, 0, 0)))
    assert run_inspection(actual, recover_faces(convert_to_model(make_deep_block()))).verdict == "fail"


@pytest.mark.parametrize("rim_mm", [0.0, 0.35])
def test_sticker_gap_does_not_fail(rim_mm):
    points = get_nominal_points().copy()
    radii = np.where(np.abs(points[:, 2] - 6) < 0.2, np.hypot(points[:, 0] - 20, points[:, 1] - 22), np.inf)
    points[radii < 4.2, 2] += rim_mm
    assert run_inspection(points[radii > 3]).verdict != "fail"


@pytest.mark.parametrize(("radius_mm", "expected"), [(5, "pass"), (1, "fail")])
def test_ignored_region_waives_a_dent_that_lies_within_it(radius_mm, expected):
    limits = parse_limits(0.2, toml=f"[[feature]]\nat = [18, 28, 6]\nignore = {{ radius = {radius_mm} }}")
    assert run_inspection(get_dented_points(), limits=limits).verdict == expected


def test_ignored_hole_may_be_threaded():
    actual = convert_to_model(make_block(11.2))
    limits = parse_limits(0.2, toml='[[feature]]\nname = "hole 1"\nignore = true')
    assert run_inspection(actual, get_block(), limits).verdict == "pass"


def test_scanner_accuracy_leaves_a_dent_within_it_undecided():
    limits = parse_limits(0.4, scanner_accuracy_mm=0.15)
    assert run_inspection(get_dented_points(), limits=limits).verdict == "incomplete"


def test_failures_are_grouped_by_cause_worst_first():
    longer = make_bracket_solid(60.5) - Manifold.sphere(6, 48).translate((20, 22, 10.5))
    result = run_inspection(convert_to_model(longer), analytic=False)
    dent, end = result.causes
    assert dent.centre_mm[:2] == pytest.approx((20, 22), abs=12)
    assert "missing material" in dent.description.lower()
    assert len(end.features) > 1
    assert sorted(dent.features + end.features) == sorted(
        feature.name for feature in get_failed_features(result)
    )
    assert result.reasons == (dent.description, end.description)
