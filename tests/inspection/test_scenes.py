"""Scans that hold more than the part, or too little of it to fix its pose."""

from dataclasses import replace

import numpy as np
import pytest
from manifold3d import Manifold

from partsight.geometry.pose import apply_pose, make_rotation_pose
from partsight.geometry.scan import Scan
from partsight.inspection.characteristics.limits_file import Limits, parse_limits
from partsight.inspection.pipeline import inspect_scan
from tests.generators import parts
from tests.inspection.conftest import (
    LIMITS,
    get_bracket,
    get_dented_points,
    get_nominal_points,
    run_inspection,
    simulate_points,
)

UP = np.array([0.0, 0.0, 1.0])


def move_aside(points, distance_mm):
    return apply_pose(make_rotation_pose((0, 0, 0.4)), points) + np.array([0, distance_mm, 0])


def make_support_plane(rng, low, high, count):
    return rng.uniform((*low, 0), (*high, 0), (count, 3)) + rng.normal(0, 0.02, (count, 3))


SECOND_PARTS = {
    "near": lambda: move_aside(get_dented_points(), 44),
    "far": lambda: move_aside(get_dented_points(), 900),
    "mirrored": lambda: move_aside(get_dented_points() * (-1, 1, 1), 100),
    "fragment": lambda: move_aside(get_dented_points()[get_dented_points()[:, 0] > 40], 80),
    "sparser": lambda: move_aside(get_dented_points()[::4], 80),
    "touching pair": lambda: move_aside(
        np.vstack([get_dented_points(), get_nominal_points() + np.array([60, 0, 0])]), 80
    ),
}


@pytest.mark.parametrize("name", SECOND_PARTS)
def test_second_part_prevents_a_pass(name):
    result = run_inspection(np.vstack([get_nominal_points(), SECOND_PARTS[name]()]))
    assert result.verdict == "incomplete"
    assert "one part at a time" in result.reasons[0]


def test_second_part_on_support_plane_prevents_a_pass():
    support_plane = make_support_plane(np.random.default_rng(0), (-40, -30), (90, 160), 40_000)
    assert run_inspection(np.vstack([get_nominal_points(), support_plane])).verdict == "pass"
    result = run_inspection(
        np.vstack([get_nominal_points(), support_plane, move_aside(get_dented_points(), 80)])
    )
    assert result.verdict == "incomplete"
    assert "one part at a time" in result.reasons[0]


def test_failed_part_beside_another_fails_and_reports_it():
    result = run_inspection(np.vstack([get_dented_points(), move_aside(get_nominal_points(), 80)]))
    assert result.verdict == "fail"
    assert "one part at a time" in result.reasons[-1]


def test_distant_small_object_only_adds_a_note():
    result = run_inspection(
        np.vstack([get_nominal_points(), move_aside(simulate_points(parts.make_nut(), spacing_mm=0.7), 200)])
    )
    assert result.verdict == "pass"
    assert "Something else" in result.notes[0]


def test_fit_to_a_fragment_reports_no_deviation():
    fragment = get_nominal_points()[get_nominal_points()[:, 0] > 52]
    result = run_inspection(np.vstack([fragment, move_aside(get_dented_points(), 80)]))
    assert (result.verdict, result.deviation_mm.rms) == ("incomplete", None)
    assert "pose is doubtful" in result.reasons[0]


def test_support_plane_is_not_measured_as_underside():
    support_plane = make_support_plane(np.random.default_rng(0), (-30, -30), (90, 70), 40_000)
    is_hidden = (np.abs(support_plane[:, :2] - (30, 20)) < (28, 18)).all(axis=1)
    result = run_inspection(
        np.vstack([get_nominal_points()[get_nominal_points()[:, 2] > 0.2], support_plane[~is_hidden]])
    )
    assert result.verdict == "incomplete"
    assert not (result.deviation_map.normals @ UP < -0.99)[result.deviation_map.points[:, 2] < 0.15].any()


def test_one_view_that_fits_nowhere_is_incomplete():
    points = simulate_points(parts.convert_to_model(Manifold.sphere(28, 48)), all_round=False, analytic=False)
    result = inspect_scan(Scan(points), get_bracket(), LIMITS)
    assert (result.verdict, result.features) == ("incomplete", ())
    assert "pose is doubtful" in result.reasons[0]


@pytest.mark.parametrize("noise_mm", [0.3, 0.5])
def test_noisy_face_is_not_discarded_as_support_plane(noise_mm):
    plate = parts.make_plate((120, 80, 12), holes=[(30, 20, 20), (90, 50, 14)])
    points = simulate_points(plate, all_round=False, up=UP, noise_mm=noise_mm)
    points[:, 2] += 2e-4 * (points[:, 0] - 60) ** 2  # A depth camera's distortion.
    result = inspect_scan(Scan(points), plate, Limits(3.0))
    assert result.verdict == "incomplete"
    assert len(result.deviation_map.points) > 0.9 * len(points)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "incomplete"),
        ({"toml": "# No limits yet."}, "incomplete"),
        ({"tolerance_mm": 0.2}, "pass"),
        ({"tolerance_class": "m"}, "pass"),
        ({"toml": 'class = "m"'}, "pass"),
    ],
)
def test_unapplied_cad_tolerances_prevent_a_pass_without_user_limits(options, expected):
    result = run_inspection(
        get_nominal_points(), replace(get_bracket(), has_own_tolerances=True), parse_limits(**options)
    )
    assert result.verdict == expected
    assert "were not applied" in (*result.reasons, *result.notes)[0]
