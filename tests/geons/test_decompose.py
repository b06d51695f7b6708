from collections import Counter

import numpy as np
import pytest
from manifold3d import CrossSection, Manifold
from scipy.spatial.transform import Rotation

from partsight.geometry.mesh.repair import repair_mesh
from partsight.geometry.model import Model
from partsight.geons.decomposition.pipeline import MAX_GEON_COUNT, decompose_model
from partsight.geons.geon import Decomposition, Geon, encode_geon_number
from tests.generators import parts
from tests.geons.shapes import SHAPES, make_shape

PLATE = ([5, 47, 47, 47, 47], {"included": 4})
BOLT = ([5, 11], {"colinear": 1})
WASHER = ([11, 47], {"included": 1})
EXPECTED = {
    "washer": WASHER,
    "nut": ([5, 47], {"included": 1}),
    "bolt-8x30": BOLT,
    "bushing": ([11, 11, 47], {"colinear": 1, "included": 2}),
    "plate": PLATE,
    "bracket-left": ([5, 5, 47, 47, 47, 47], {"angular": 1, "included": 4}),
    "elbow": ([29, 65], {"included": 1}),
    "knob": ([10, 12], {"colinear": 1}),
    "filleted plate": PLATE,
    "chamfered plate": PLATE,
    "round-cornered plate": PLATE,
    "engraved plate": PLATE,
    "embossed plate": PLATE,
    "deeply engraved plate": PLATE,
    "tapped plate": PLATE,
    "threaded bolt": BOLT,
    "grooved bolt": BOLT,
    "threaded nut": ([5, 47], {"included": 1}),
    "slotted screw": ([11, 11, 41], {"colinear": 1, "included": 1}),
    "socket screw": ([11, 11, 41], {"colinear": 1, "included": 1}),
    "rounded washer": WASHER,
    "bullnose washer": WASHER,
    "gear": WASHER,
    "chamfered nut": ([5, 47], {"included": 1}),
    "shim": WASHER,
    "thin tube": WASHER,
    "cone": ([10], {}),
    "flat cone": ([10], {}),
    "frustum": ([10], {}),
    "pyramid": ([4], {}),
    "ball": ([12], {}),
    "barrel": ([12], {}),
    "wedge": ([2], {}),
    "oval bar": ([11], {}),
    "link": ([17, 47, 47], {"included": 2}),
    "ring": ([29], {}),
    "bent strip": ([23], {}),
    "spring": ([29], {}),
    "wavy rod": ([29], {}),
    "pipe with legs": ([29, 65], {"included": 1}),
    "slotted plate": ([5, 53], {"included": 1}),
    "oval hole": ([5, 47], {"included": 1}),
    "pocket": ([5, 41], {"included": 1}),
    "nut seat": ([5, 41, 47], {"included": 2, "colinear": 1}),
    "keyway": ([11, 41], {"included": 1}),
    "vee block": ([5, 38], {"included": 1}),
    "counterbore": ([5, 47, 47], {"included": 2, "colinear": 1}),
    "countersink": ([5, 46, 47], {"included": 2, "colinear": 1}),
    "blind hole": ([5, 47], {"included": 1}),
    "cross-drilled tube": ([11, 47, 47], {"included": 2, "crossed": 1}),
    "cross": ([11, 11], {"crossed": 1}),
    "tee": ([11, 11], {"angular": 1}),
    "crank": ([11, 11], {"parallel": 1}),
    "channel": ([5, 5, 5], {"angular": 2}),
    "ribbed plate": ([5, 5], {"angular": 1}),
    "angle with bend": ([5, 5], {"angular": 1}),
    "square boss": ([5, 5], {"colinear": 1}),
    "hollow ball": ([12, 48], {"included": 1}),
}
SAMPLES = parts.make_sample_parts()


def make_part(name):
    """Return the synthetic shape or sample part called `name`."""
    return make_shape(name) if name in SHAPES else SAMPLES[name]


def summarise_decomposition(model):
    """Return the sorted geon numbers of `model` and the count of each connection kind."""
    decomposition = decompose_model(model)
    return sorted(geon.number for geon in decomposition.geons), dict(
        Counter(connection.kind for connection in decomposition.connections)
    )


def apply_random_pose(model, seed):
    """Return `model` rotated, translated and rounded to single precision, as in a binary STL file."""
    vertices = Rotation.random(random_state=seed).apply(model.vertices) + np.array([100, -50, 20])
    return Model(vertices.astype(np.float32).astype(float), model.triangles)


def test_geon_numbers_match_the_paper():
    assert encode_geon_number("solid", "straight", "straight", "symmetric", "constant") == 5
    assert encode_geon_number("hole", "straight", "curved", "symmetric", "constant") == 47
    for number in range(1, 73):
        geon = Geon(number)
        assert encode_geon_number(geon.material, geon.axis, geon.edge, geon.symmetry, geon.sweep) == number


@pytest.mark.parametrize("name", EXPECTED)
def test_decompose_model_finds_expected_geons_in_any_pose(name):
    model = make_part(name)
    assert summarise_decomposition(model) == EXPECTED[name]
    assert summarise_decomposition(apply_random_pose(model, seed=len(name))) == EXPECTED[name]


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("washer", [(2, 20, 20), (2, 10.5, 10.5)]),
        ("bolt-8x30", [(30, 8, 8), (5.2, 13 / np.cos(np.pi / 6), 13)]),
        ("bracket-left", [(6, 60, 40), (6, 40, 30), (6, 10, 10), (6, 8, 8), (6, 6, 6), (6, 4, 4)]),
        ("filleted plate", [(10, 60, 40), *[(10, 5, 5)] * 4]),
        ("round-cornered plate", [(4, 60, 40), *[(4, 5, 5)] * 4]),
        ("tapped plate", [(8, 60, 40), *[(8, 6, 6)] * 4]),
        ("blind hole", [(20, 40, 30), (15, 6, 6)]),
        ("rounded washer", [(4, 30, 30), (4, 10, 10)]),
        ("cross-drilled tube", [(50, 20, 20), (50, 12, 12), (20, 4, 4)]),
        ("elbow", [(25 * np.pi / 2, 10, 10), (25 * np.pi / 2, 7, 7)]),
        ("ring", [(30 * np.pi, 4, 4)]),
    ],
)
def test_geon_sizes_match_nominal_dimensions(name, sizes):
    decomposition = decompose_model(apply_random_pose(make_part(name), seed=1))
    assert np.array([geon.size_mm for geon in decomposition.geons]) == pytest.approx(
        np.array(sizes), rel=0.01
    )


def test_geons_have_position_direction_and_connections():
    decomposition = decompose_model(parts.make_plate())
    assert decomposition.extent_mm == (5, 40, 60)
    assert [geon.connection_count for geon in decomposition.geons] == [4, 1, 1, 1, 1]
    assert [(connection.a, connection.b) for connection in decomposition.connections] == [
        (0, 1),
        (0, 2),
        (0, 3),
        (0, 4),
    ]
    positions = sorted(np.round(geon.position_mm, 6).tolist() for geon in decomposition.geons)
    assert positions == [[8, 8, 2.5], [8, 32, 2.5], [30, 20, 2.5], [52, 8, 2.5], [52, 32, 2.5]]
    assert np.abs([geon.direction for geon in decomposition.geons]) == pytest.approx(
        np.tile([0, 0, 1], (5, 1))
    )
    assert Decomposition.from_dict(decomposition.as_dict()).as_dict() == decomposition.as_dict()


@pytest.mark.parametrize("segments", [12, 16, 25, 200])
def test_decomposition_is_invariant_to_tessellation(segments):
    factories = {
        "bushing": parts.make_bushing,
        "bolt-8x30": parts.make_bolt,
        "plate": parts.make_plate,
        "elbow": parts.make_bent_tube,
    }
    for name, make_model in factories.items():
        assert summarise_decomposition(make_model(segments=segments)) == EXPECTED[name]


@pytest.mark.parametrize("scale", [0.001, 25.4])
def test_decomposition_is_invariant_to_scale(scale):
    bracket = parts.make_bracket()
    assert (
        summarise_decomposition(Model(bracket.vertices * scale, bracket.triangles))
        == EXPECTED["bracket-left"]
    )


def test_decomposition_tolerates_rounding_open_boundaries_and_subdivision():
    plate = apply_random_pose(parts.make_plate(), seed=0)
    assert summarise_decomposition(repair_mesh(np.round(plate.vertices, 2), plate.triangles)) == PLATE
    assert (
        summarise_decomposition(Model(plate.vertices, np.delete(plate.triangles, np.s_[::50], axis=0)))
        == PLATE
    )
    assert (
        summarise_decomposition(parts.convert_to_model(parts.make_bracket_solid().refine(3)))
        == EXPECTED["bracket-left"]
    )


def test_noisy_mesh_has_the_geons_of_its_model():
    mesh = parts.convert_to_model(parts.make_bracket_solid().refine_to_length(1.2))
    noisy_vertices = mesh.vertices + np.random.default_rng(0).normal(0, 0.02, mesh.vertices.shape)
    assert summarise_decomposition(Model(noisy_vertices, mesh.triangles)) == EXPECTED["bracket-left"]


@pytest.mark.parametrize(("seed", "segments"), [(0, 32), (0, 160), (1, 64), (2, 64)])
def test_free_form_part_is_one_solid(seed, segments):
    (solid,) = decompose_model(parts.make_pebble(seed, segments=segments)).geons
    assert (solid.material, solid.axis, solid.edge, solid.sweep) == ("solid", "straight", "curved", "bulging")


def test_geon_limit_keeps_the_solid_and_the_largest_holes():
    holes = [
        CrossSection.circle(1.0, 12).translate((4 * x, 4 * y)) for x in range(1, 16) for y in range(1, 16)
    ]
    holes = CrossSection([outline for hole in holes for outline in hole.to_polygons()])
    sheet = parts.drill_holes(Manifold.cube((80, 64, 1)) - holes.extrude(1), [(72, 30, 9)])
    geons = decompose_model(parts.convert_to_model(sheet)).geons
    assert (len(geons), geons[0].number, geons[1].size_mm[1]) == (MAX_GEON_COUNT, 5, pytest.approx(9))


@pytest.mark.filterwarnings("error")
def test_degenerate_mesh_gets_a_finite_solid():
    rng = np.random.default_rng(0)
    meshes = [
        (np.eye(3), [[0, 1, 2]]),
        (np.eye(3), [[0, 1, 2], [0, 2, 1]]),
        ([[0, 0, 0], [10, 0, 0], [5, 1e-9, 0]], [[0, 1, 2]]),
        (rng.normal(size=(300, 3)), np.arange(300).reshape(-1, 3)),
    ]
    for vertices, triangles in meshes:
        geons = decompose_model(Model(np.array(vertices, float), np.array(triangles, np.int32))).geons
        assert geons[0].material == "solid"
        assert np.isfinite([geon.size_mm for geon in geons]).all()
