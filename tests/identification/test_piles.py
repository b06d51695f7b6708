import numpy as np
import pytest

from partsight.demo.demo_parts import make_bracket, make_bushing, make_plate, make_washer, mirror_model
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.pose import apply_pose, make_pose
from partsight.identification.scans.index import ScanIndex
from partsight.identification.scans.piles.background import find_background
from partsight.identification.scans.records import build_scan_records
from tests.generators.catalogue_view import InMemoryCatalogueView
from tests.generators.parts import make_block, make_nut, make_pebble
from tests.generators.piles import simulate_pile

MODELS = {
    "bracket": make_bracket(),
    "bracket-left": mirror_model(make_bracket()),
    "bushing": make_bushing(),
    "plate": make_plate(),
    "washer": make_washer(),
    "nut": make_nut(24, 14, 12),
    "block": make_block((32, 16, 10)),
}


@pytest.fixture(scope="module")
def index():
    return ScanIndex(InMemoryCatalogueView(MODELS, build_scan_records))


def simulate_named_pile(names, seed, **options):
    return simulate_pile(
        [(name, MODELS.get(name) or make_pebble()) for name in names], seed, side_px=300, **options
    )


def place_on_floor(name, x_mm):
    """Return the pose that rests the part `name` on the floor with its bounding box starting at `x_mm`."""
    return make_pose(np.eye(3), (x_mm, 0, 0) - MODELS[name].vertices.min(axis=0))


def list_identified(identities):
    return sorted(identity.part for identity in identities if identity.status == "identified")


@pytest.mark.parametrize(
    ("seed", "options"), [(0, {}), (1, {"in_bin": True}), (2, {"dropout": 0.04, "merged_edges": True})]
)
def test_pile_gives_each_visible_part_with_its_pose_and_points(index, seed, options):
    pile = simulate_named_pile(["plate", "bracket", "nut", "bushing"], seed, **options)
    identities = {identity.part: identity for identity in index.identify(pile.scan) if identity.part}
    placed = {part.name: part for part in pile.parts}
    assert (
        {name for name, part in placed.items() if part.visible_fraction > 0.7}
        <= identities.keys()
        <= placed.keys()
    )
    for name, identity in identities.items():
        model, points = MODELS[name], pile.scan.points[identity.point_indices]
        for pose in (identity.pose, placed[name].pose):
            distances = (
                Surface(model.vertices, model.triangles)
                .find_closest_points(apply_pose(pose, points))
                .distances
            )
            assert np.quantile(distances, 0.8) < 0.01 * model.diagonal_mm
        assert identity.as_dict()["pose"] == identity.pose.tolist()


@pytest.mark.parametrize("distance_mm", [0, 5])
def test_adjacent_rings_are_two_parts(index, distance_mm):
    poses = [
        place_on_floor("washer", -MODELS["washer"].extent_mm.max() - distance_mm),
        place_on_floor("washer", 0),
    ]
    pile = simulate_named_pile(["washer", "washer"], 3, poses=poses)
    assert list_identified(index.identify(pile.scan)) == ["washer", "washer"]


def test_object_outside_the_catalogue_is_unknown_in_a_pile(index):
    pile = simulate_named_pile(["plate", "bracket", "pebble", "nut"], 4)
    identities = index.identify(pile.scan)
    assert set(list_identified(identities)) <= {"plate", "bracket", "nut"}
    assert all(len(identity.candidates) == 5 for identity in identities)
    assert {"identified", "unknown"} <= {identity.status for identity in identities}


def test_mirror_image_is_not_identified_when_absent_from_the_batch(index):
    pile = simulate_named_pile(["plate", "bushing", "bracket", "nut"], 5)
    identified = list_identified(index.identify(pile.scan, among=["bracket-left", "plate", "bushing", "nut"]))
    assert "nut" in identified and "bracket-left" not in identified


@pytest.mark.parametrize("seed", range(4))
def test_bin_is_background(seed):
    pile = simulate_named_pile(["plate", "nut"], seed, in_bin=True)
    points = pile.scan.points
    foreground = points[find_background(points, 0.05).find_foreground(points)]
    distances = [
        Surface(MODELS[part.name].vertices, MODELS[part.name].triangles)
        .find_closest_points(apply_pose(part.pose, foreground))
        .distances
        for part in pile.parts
    ]
    assert len(foreground) > 1000 and np.mean(np.min(distances, axis=0) < 1) > 0.95
