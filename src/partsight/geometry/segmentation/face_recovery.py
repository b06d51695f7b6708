"""Canonical faces: the same planes, cylinders, cones, spheres and tori from any export of a part."""

from dataclasses import replace

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints
from partsight.geometry.fitting.kernels import CONE, CYLINDER, FREE_FORM, HALF_ANGLE, KIND, PLANE
from partsight.geometry.fitting.least_squares import compute_signed_distances, decode_face, encode_face
from partsight.geometry.mesh.face_adjacency import (
    DihedralEdges,
    compute_dihedral_edges,
    group_indices_by_label,
)
from partsight.geometry.model import Face, FaceKind, Model
from partsight.geometry.segmentation.annotated_faces import split_annotated_faces
from partsight.geometry.segmentation.face_merging import merge_coincident_regions
from partsight.geometry.segmentation.freeform_faces import merge_freeform_regions, refit_freeform_regions
from partsight.geometry.segmentation.mesh_faces import SurfaceRegions, resegment_triangles, segment_mesh

# The largest distance of a vertex from its surface, as fractions of the part's size. Most exporters meet the
# first; the second allows for few decimals, grid snapping and splines that approximate circles.
TOLERANCE_FRACTIONS = (2e-5, 3e-4)
ROUNDING_FRACTION = 1e-6  # Of the largest coordinate: float32 error far from the origin.
# Part libraries mark a threaded length with a smaller taper.
MIN_CONE_HALF_ANGLE = np.radians(0.02)
MIN_REPLACEMENT_AREA_FRACTION = 0.98  # Of a spline face, which one analytic surface must cover.
MIN_TESSELLATED_FACE_COUNT = 32  # A STEP file with this many faces, all planar, was converted from a mesh.


def recover_faces(model: Model) -> Model:
    """Return `model` with its canonical faces, largest first, and the same vertices and triangles."""
    if len(model.triangles) == 0:
        return replace(model, faces=(), face_of_triangle=np.zeros(0, np.int32))
    size_mm = compute_part_size(model)
    rounding_mm = min(
        ROUNDING_FRACTION * float(np.abs(model.vertices).max()), TOLERANCE_FRACTIONS[1] * size_mm
    )
    tight_tolerance_mm, loose_tolerance_mm = (
        fraction * size_mm + rounding_mm for fraction in TOLERANCE_FRACTIONS
    )
    edges = compute_dihedral_edges(model)
    regions, is_unassigned = _get_file_regions(model, edges)
    regions = _replace_spline_faces(model, regions, ~is_unassigned, loose_tolerance_mm)
    regions = resegment_triangles(model, regions, is_unassigned, tight_tolerance_mm)
    regions = resegment_triangles(
        model, regions, is_unassigned & regions.find_unresolved_triangles(edges), loose_tolerance_mm
    )
    surfaces = regions.surfaces
    is_cylindrical = (surfaces[:, KIND] == CONE) & (np.abs(surfaces[:, HALF_ANGLE]) < MIN_CONE_HALF_ANGLE)
    surfaces[is_cylindrical, KIND], surfaces[is_cylindrical, HALF_ANGLE] = CYLINDER, 0.0
    regions = merge_freeform_regions(
        model, merge_coincident_regions(model, regions, edges, loose_tolerance_mm), edges, is_unassigned
    )
    if (refitted := refit_freeform_regions(model, regions, loose_tolerance_mm)) is not regions:
        regions = merge_coincident_regions(model, refitted, edges, loose_tolerance_mm)
    faces = tuple(
        map(decode_face, regions.surfaces, regions.find_concave_regions(model).tolist(), strict=True)
    )
    return split_annotated_faces(
        replace(model, faces=faces, face_of_triangle=regions.labels.astype(np.int32))
    )


def compute_part_size(model: Model) -> float:
    """Return twice the largest distance from the surface centroid, which is independent of pose."""
    weights = np.bincount(model.triangles.ravel(), np.repeat(model.areas, 3), len(model.vertices))
    centre = weights @ model.vertices / max(weights.sum(), np.finfo(float).tiny)
    return 2 * float(np.linalg.norm(model.vertices[weights > 0] - centre, axis=1).max(initial=0.0))


def find_exact_faces(model: Model) -> Bools:
    """Return a mask of the faces of `model` whose analytic surface passes through all their vertices.

    Merging is transitive, so a face can drift off the surface of its largest region: a slightly curved fillet
    is classified as a cylinder.
    """
    assert model.face_of_triangle is not None
    members = group_indices_by_label(model.face_of_triangle, len(model.faces))
    max_distance_mm = TOLERANCE_FRACTIONS[1] * compute_part_size(model)

    def is_exact(face: Face, triangles: Ints) -> bool:
        if face.kind == FaceKind.FREE_FORM:
            return False
        corners = model.vertices[model.triangles[triangles].ravel()]
        return bool((np.abs(compute_signed_distances(face, corners)) <= max_distance_mm).all())

    return np.array(list(map(is_exact, model.faces, members, strict=True)), bool)


def _get_file_regions(model: Model, edges: DihedralEdges) -> tuple[SurfaceRegions, Bools]:
    """Return the regions of the file's own faces, and a mask of the triangles that have no usable face."""
    triangle_count = len(model.triangles)
    if model.face_of_triangle is None or not model.faces:
        freeform_face = Face(FaceKind.FREE_FORM, model.vertices[0], model.normals[0])
        return SurfaceRegions(
            convert_face_to_row(freeform_face)[None], np.zeros(triangle_count, int)
        ), np.ones(triangle_count, bool)
    regions = SurfaceRegions(
        np.array([convert_face_to_row(face) for face in model.faces]), model.face_of_triangle.astype(int)
    )
    if len(model.faces) >= MIN_TESSELLATED_FACE_COUNT and (regions.kinds == PLANE).all():
        return regions, np.ones(triangle_count, bool)
    borders = edges.compute_borders(regions.labels)
    is_whole_body = regions.kinds == FREE_FORM
    is_whole_body[borders.first] = is_whole_body[borders.second] = False
    return regions, is_whole_body[regions.labels]


def convert_face_to_row(face: Face) -> Floats:
    """Return the parameter row of `face` for kernels; unlike other conversions, accept a free-form face."""
    if face.kind == FaceKind.FREE_FORM:
        return np.array([face.kind, *face.origin, *face.axis, 0.0, 0.0, 0.0])
    return encode_face(face)


def _replace_spline_faces(
    model: Model, regions: SurfaceRegions, is_assigned: Bools, tolerance: float
) -> SurfaceRegions:
    """Return `regions` with each spline face replaced if one analytic surface fits it within `tolerance`.

    Some exporters write even cylinders as splines.
    """
    spline_triangles = np.flatnonzero(is_assigned & (regions.kinds == FREE_FORM)[regions.labels])
    if len(spline_triangles) == 0:
        return regions
    # Vertices are duplicated for each face, so that no region grows across a border.
    spline_labels = regions.labels[spline_triangles]
    keys, triangles = np.unique(
        spline_labels[:, None] << 32 | model.triangles[spline_triangles], return_inverse=True
    )
    separated = Model(model.vertices[keys & 0xFFFFFFFF], triangles.reshape(-1, 3))
    fitted_regions = segment_mesh(separated, tolerance)
    region_indices = _find_dominant_regions(separated.areas, spline_labels, fitted_regions.labels)
    return regions.replace_triangles(
        spline_triangles[region_indices >= 0],
        SurfaceRegions(fitted_regions.surfaces, region_indices[region_indices >= 0]),
    )


def _find_dominant_regions(areas: Floats, face_labels: Ints, region_labels: Ints) -> Ints:
    """Return, for each triangle, the region that covers nearly all of its face's area, or -1."""
    region_areas, region_indices = np.bincount(region_labels, areas), np.full(len(region_labels), -1)
    for triangles in filter(len, group_indices_by_label(face_labels, face_labels.max() + 1)):
        best = region_labels[triangles[np.argmax(region_areas[region_labels[triangles]])]]
        if region_areas[best] >= MIN_REPLACEMENT_AREA_FRACTION * areas[triangles].sum():
            region_indices[triangles] = best
    return region_indices
