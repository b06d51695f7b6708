from functools import cache

import numpy as np
import pytest

from partsight.geometry.pose import make_rotation_pose
from partsight.geometry.scan import Scan
from partsight.geometry.segmentation.face_recovery import recover_faces
from partsight.inspection.characteristics.limits_file import parse_limits
from partsight.inspection.characteristics.tolerance_assignment import FeatureTolerances
from partsight.inspection.features.nominal import get_nominal_model
from partsight.inspection.orientations import find_distinct_orientations
from partsight.inspection.pipeline import ORIENTATION_NOTE, inspect_scan
from tests.generators.parts import convert_to_model, make_rod
from tests.generators.setups import make_box
from tests.inspection.conftest import simulate_points

HALF_TURN = make_rotation_pose(np.array([0.0, 0.0, np.pi]))


def make_plate(left_mm=8.0, right_mm=8.0):
    solid = make_box((-20, -12, 0), (20, 12, 5))
    for x, diameter_mm in ((-10, left_mm), (10, right_mm)):
        solid -= make_rod(diameter_mm, 15).translate((x, 0, -5))
    return convert_to_model(solid)


@cache
def get_plate():
    return recover_faces(make_plate())


def inspect_plate(actual, body, pose):
    limits = parse_limits(0.2, toml=f"[[feature]]\nat = [10, 0, 2.5]\n{body}")
    return inspect_scan(Scan(simulate_points(actual, spacing_mm=0.6)), get_plate(), limits, pose=pose)


@pytest.mark.parametrize("body", ["ignore = true", "diameter = [0.0, 0.8]"])
def test_good_symmetric_part_passes_from_the_rotated_pose(body):
    result = inspect_plate(make_plate(right_mm=8.5), body, HALF_TURN)
    assert (result.verdict, ORIENTATION_NOTE in result.notes) == ("pass", True)


def test_part_that_is_bad_in_every_orientation_fails():
    assert inspect_plate(make_plate(8.5, 8.5), "diameter = [0.0, 0.8]", np.eye(4)).verdict == "fail"


@pytest.mark.parametrize(
    ("toml", "expected_count"),
    [
        ("", 0),
        ('[[feature]]\nname = ["hole 1", "hole 2"]\ndiameter = 0.1', 0),
        ('[[feature]]\nname = "hole 1"\ndiameter = 0.1', 1),
        ("[[feature]]\nat = [15, 8, 5]\nignore = { radius = 2 }", 3),
    ],
)
def test_only_orientations_that_the_limits_distinguish_are_listed(toml, expected_count):
    nominal = get_nominal_model(get_plate())
    tolerances = FeatureTolerances(nominal, parse_limits(toml=toml))
    assert len(find_distinct_orientations(nominal, tolerances)) == expected_count
