from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from manifold3d import CrossSection, Manifold

from partsight.geometry.fitting.least_squares import compute_signed_distances
from partsight.geometry.mesh.face_adjacency import (
    compute_face_borders,
    compute_revolved_extent,
    group_indices_by_label,
)
from partsight.geometry.model import Face, FaceKind, Model
from partsight.geometry.segmentation.face_recovery import recover_faces
from tests.generators import parts
from tests.geons.test_decompose import apply_random_pose, make_part


def count_face_kinds(model):
    return dict(Counter(face.kind.name.lower() for face in model.faces))


def attach_faces(mesh, faces, labels):
    """Return `mesh` with `faces` and triangle `labels`, as a STEP file provides them."""
    return replace(mesh, faces=tuple(faces), face_of_triangle=np.asarray(labels, np.int32))


def create_spline_face(mesh):
    return Face(FaceKind.FREE_FORM, mesh.vertices[0], mesh.normals[0])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("bracket-left", {"plane": 8, "cylinder": 4}),
        ("bolt-8x30", {"plane": 9, "cylinder": 1, "cone": 1}),
        ("knob", {"plane": 1, "cone": 1, "sphere": 1}),
        ("elbow", {"plane": 2, "torus": 2}),
        ("rounded washer", {"plane": 2, "cylinder": 2, "torus": 4}),
        ("filleted plate", {"plane": 6, "cylinder": 16, "sphere": 8}),
        ("chamfered plate", {"plane": 26, "cylinder": 4, "cone": 4}),
    ],
)
def test_recover_faces_finds_analytic_faces(name, expected):
    model = recover_faces(apply_random_pose(make_part(name), seed=3))
    assert count_face_kinds(model) == expected
    areas = np.bincount(model.face_of_triangle, model.areas)
    assert (np.diff(areas) <= 1e-9).all()
    for face, triangles in zip(
        model.faces, group_indices_by_label(model.face_of_triangle, len(areas)), strict=True
    ):
        # Booleans leave corners in the middle of facets, so not every vertex is on the surface.
        assert (
            np.quantile(np.abs(compute_signed_distances(face, model.corners[triangles].reshape(-1, 3))), 0.25)
            < 1e-4
        )


@pytest.mark.parametrize("segments", [10, 13, 64, 720])
def test_cylinder_parameters_fit_vertices_at_any_tessellation(segments):
    model = recover_faces(parts.make_bushing(segments=segments))
    cylinders = sorted((f for f in model.faces if f.kind == FaceKind.CYLINDER), key=lambda face: face.radius)
    assert [face.radius for face in cylinders] == pytest.approx([4, 7, 11], abs=1e-7)
    assert [face.concave for face in cylinders] == [True, False, False]
    for face in cylinders:
        assert (*face.origin[:2], *face.axis[:2]) == pytest.approx((0, 0, 0, 0), abs=1e-7)


def test_small_holes_are_recovered_far_from_origin():
    plate = parts.make_plate()
    assert count_face_kinds(recover_faces(Model(plate.vertices + 1e6, plate.triangles))) == {
        "plane": 6,
        "cylinder": 4,
    }


@pytest.mark.parametrize("sides", [6, 8])
def test_chamfered_prism_keeps_planar_sides(sides):
    bar = parts.make_rod(15.1, 6, sides) ^ parts.revolve_profile(
        [(0, 0), (6, 0), (7.5, 1), (7.5, 5), (6, 6), (0, 6)], 48
    )
    model = recover_faces(parts.convert_to_model(bar))
    flats = [face for face in model.faces if face.kind == FaceKind.PLANE and abs(face.axis[2]) < 1e-9]
    distances = [face.origin @ face.axis for face in flats]
    assert np.isclose(distances, 7.55 * np.cos(np.pi / sides)).sum() == sides


def test_octagonal_prism_is_not_cylinder():
    assert count_face_kinds(recover_faces(parts.convert_to_model(parts.make_rod(10, 20, segments=8)))) == {
        "plane": 10
    }


def test_annulus_beside_shallow_cone_is_plane():
    """Cover an annulus whose two boundary circles also lie on a sphere."""
    head = parts.revolve_profile([(2, 0), (5, 0), (5, 3.95), (4.8, 4), (2, 4)])
    assert count_face_kinds(recover_faces(parts.convert_to_model(head))) == {
        "plane": 2,
        "cylinder": 2,
        "cone": 1,
    }


def test_negligible_taper_is_cylinder():
    shank = parts.revolve_profile([(0, 0), (3, 0), (3, 23), (2.999, 34), (0, 34)], segments=25)
    assert count_face_kinds(recover_faces(parts.convert_to_model(shank))) == {"plane": 2, "cylinder": 1}


@pytest.mark.parametrize("segments", [48, 200])
def test_freeform_mesh_yields_one_dominant_face(segments):
    model = recover_faces(parts.make_pebble(segments=segments))
    assert model.faces[0].kind == FaceKind.FREE_FORM
    assert model.areas[model.face_of_triangle == 0].sum() > 0.7 * model.areas.sum()


def test_split_cylinder_halves_are_merged():
    washer = recover_faces(parts.make_washer())
    halves = washer.face_of_triangle + 4 * (washer.corners[:, :, 0].mean(axis=1) > 0)
    assert count_face_kinds(recover_faces(attach_faces(washer, washer.faces * 2, halves))) == {
        "plane": 2,
        "cylinder": 2,
    }


def test_spline_face_is_replaced_only_if_cylindrical():
    for stretch, expected in ((1.0, "cylinder"), (1.3, "free_form")):
        bar = recover_faces(parts.convert_to_model(parts.make_rod(10, 20)))
        bar = replace(bar, vertices=bar.vertices * (stretch, 1, 1))
        labelled = attach_faces(bar, [create_spline_face(bar), *bar.faces[1:]], bar.face_of_triangle)
        assert count_face_kinds(recover_faces(labelled)) == {"plane": 2, expected: 1}


def test_body_without_usable_faces_is_segmented_as_mesh():
    washer = parts.make_washer()
    count = len(washer.triangles)
    single_face = attach_faces(washer, [create_spline_face(washer)], np.zeros(count))
    planes = [Face(FaceKind.PLANE, *pair) for pair in zip(washer.corners[:, 0], washer.normals, strict=True)]
    for labelled in (single_face, attach_faces(washer, planes, np.arange(count))):
        assert count_face_kinds(recover_faces(labelled)) == {"plane": 2, "cylinder": 2}


def test_dihedral_angle_is_negative_at_concave_border():
    step = recover_faces(parts.convert_to_model(Manifold.cube((10, 10, 10)) - Manifold.cube((4, 10, 4))))
    borders = compute_face_borders(step)
    assert np.abs(borders.dihedral_angle) == pytest.approx(np.pi / 2)
    assert borders.length_mm[borders.dihedral_angle < 0].tolist() == [10]


def test_revolved_extent_excludes_opening():
    model = recover_faces(parts.convert_to_model(parts.make_rod(10, 20) - Manifold.cube((9, 9, 20))))
    extent = compute_revolved_extent(
        model.faces[0], model.corners[model.face_of_triangle == 0].reshape(-1, 3)
    )
    assert (extent.high - extent.low, extent.covered_angle) == pytest.approx((20, 1.5 * np.pi))


def test_planar_walls_with_concyclic_vertices_are_planes():
    angles = np.radians([-60, -18, -6, 6, 18, 60])
    outline = np.vstack([30 * np.column_stack([np.cos(angles), np.sin(angles)]), [(-10, 26), (-10, -26)]])
    model = recover_faces(parts.convert_to_model(CrossSection([outline]).extrude(5)))
    long_walls = np.isclose(np.abs(model.normals[:, 1]), np.sin(np.radians(39)))
    assert {model.faces[face].kind for face in model.face_of_triangle[long_walls]} == {FaceKind.PLANE}
