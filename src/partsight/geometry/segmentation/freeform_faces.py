"""Merging of small patches into free-form faces.

Any smooth surface is locally a plane or a cylinder, so its mesh is over-segmented into smoothly joined
patches.
"""

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints
from partsight.geometry.connected_components import label_connected_components
from partsight.geometry.fitting.initial_estimates import estimate_surface
from partsight.geometry.fitting.kernels import (
    CONE,
    CYLINDER,
    FREE_FORM,
    FREE_PARAMETER_MASKS,
    KIND,
    PLANE,
    RADIUS,
    TORUS,
    refine_surface,
)
from partsight.geometry.fitting.least_squares import (
    compute_face_normals,
    compute_signed_distances,
    decode_face,
    encode_face,
)
from partsight.geometry.mesh.face_adjacency import DihedralEdges, FaceBorders, sum_by_label, sum_rows_by_label
from partsight.geometry.model import Face, Model
from partsight.geometry.segmentation.mesh_faces import SurfaceRegions
from partsight.geometry.segmentation.mesh_region_growing import (
    EXACT_FIT_FRACTION,
    FIT_CONVERGENCE_THRESHOLD,
    MAX_FIT_STEPS,
)

MAX_PATCH_ANGLE = np.radians(30)  # Three chamfers meet their corner at 35 degrees.
# Flatness is the length of the mean normal; this is an arc of 28 degrees.
MIN_PLANAR_FLATNESS = 0.99
MIN_PATCH_FLATNESS = 0.5  # A region below this spans over 180 degrees, and is a true face.
MAX_PATCH_AREA_RATIO = 8.0  # Relative to its smooth neighbours; a larger region is a true face.
MAX_PATCH_AREA_FRACTION = 0.015  # Of the total area; a larger region is a true face.
MAX_PATCH_TRIANGLE_COUNT = 6  # A plane with more is not a facet of a curved face.
# Planes that meet at smaller angles are patches at any triangle count.
FINE_MESH_ANGLE = np.radians(2)
MAX_FRAGMENT_AREA_RATIO = 0.5  # A plane below this ratio to a curved neighbour is a fragment of it.
# The fraction of its border that a curved patch must share with other patches, in two passes. A fillet shares
# at least half of its border with true faces.
MIN_SHARED_BORDER_FRACTIONS = (0.7, 0.35)
MIN_PATCH_COUNT = 6  # Fewer regions that meet at shallow angles are intentional.
# Bound the time of refitting; fewer points fit a torus by coincidence.
MAX_REFIT_COUNT, REFIT_TRIANGLE_COUNT, MIN_REFIT_POINT_COUNT = 40, 60, 20
# Triangle normals must match the surface, as well as the vertices.
REFIT_COSINE = np.cos(np.radians(15))
# Smaller regions beyond this count become free-form at any dihedral angle.
MAX_FACE_COUNT = 10_000


def merge_freeform_regions(
    model: Model, regions: SurfaceRegions, edges: DihedralEdges, is_unassigned: Bools
) -> SurfaceRegions:
    """Return `regions`, largest first, with the patches among `is_unassigned` triangles merged."""
    region_count, borders = len(regions.surfaces), edges.compute_borders(regions.labels)
    areas = sum_by_label(regions.labels, model.areas + np.finfo(np.float32).tiny)
    flatness = (
        np.linalg.norm(
            sum_rows_by_label(regions.labels, model.normals * model.areas[:, None], region_count), axis=1
        )
        / areas
    )
    is_patch = (np.bincount(regions.labels, is_unassigned) > 0) & (
        areas < MAX_PATCH_AREA_FRACTION * areas.sum()
    )
    is_patch &= flatness > MIN_PATCH_FLATNESS
    excess_angles = borders.length_mm * (np.abs(borders.dihedral_angle) - FINE_MESH_ANGLE)
    has_edges = (
        _sum_at_both_regions(borders.first, borders.second, excess_angles, excess_angles, region_count) > 0
    )
    is_patch &= ~(
        (regions.kinds == PLANE) & has_edges & (np.bincount(regions.labels) > MAX_PATCH_TRIANGLE_COUNT)
    )
    is_merged = _select_patch_borders(borders, areas, is_patch, flatness > MIN_PLANAR_FLATNESS)
    groups = label_connected_components(region_count, borders.first[is_merged], borders.second[is_merged])
    is_freeform = np.bincount(groups)[groups] >= MIN_PATCH_COUNT
    is_merged &= is_freeform[borders.first]

    is_surplus = np.zeros(region_count, bool)
    is_surplus[np.flatnonzero(~is_freeform)[MAX_FACE_COUNT:]] = True
    is_freeform |= is_surplus
    is_merged |= (
        is_freeform[borders.first]
        & is_freeform[borders.second]
        & (is_surplus[borders.first] | is_surplus[borders.second])
    )
    surfaces = regions.surfaces.copy()
    surfaces[is_freeform, KIND], surfaces[is_freeform, RADIUS:] = FREE_FORM, 0.0
    groups = label_connected_components(region_count, borders.first[is_merged], borders.second[is_merged])
    return SurfaceRegions(surfaces, regions.labels).merge_groups(groups, areas)


def refit_freeform_regions(model: Model, regions: SurfaceRegions, tolerance: float) -> SurfaceRegions:
    """Return `regions` with each free-form one replaced by an analytic surface that fits it, if any.

    Irregular triangles can defeat region growing. If nothing changes, `regions` itself is returned.
    """
    surfaces = regions.surfaces.copy()
    for region in np.flatnonzero(regions.kinds == FREE_FORM)[:MAX_REFIT_COUNT]:
        triangles = np.flatnonzero(regions.labels == region)
        if (face := _fit_single_surface(model, triangles, tolerance)) is not None:
            surfaces[region] = encode_face(face)
    return regions if (surfaces[:, KIND] == regions.kinds).all() else SurfaceRegions(surfaces, regions.labels)


def _fit_single_surface(model: Model, triangles: Ints, tolerance: float) -> Face | None:
    """Return the first cylinder, cone or torus that fits all `triangles` of `model`, or None."""
    points = model.vertices[np.unique(model.triangles[triangles])]
    if len(points) < MIN_REFIT_POINT_COUNT:
        return None
    sampled = triangles[:: 1 + len(triangles) // REFIT_TRIANGLE_COUNT]
    corners, normals = (
        model.vertices[model.triangles[sampled].ravel()],
        np.repeat(model.normals[sampled], 3, axis=0),
    )
    for kind in (CYLINDER, CONE, TORUS):
        initial_surface = estimate_surface(kind, corners, corners, normals)
        face = decode_face(
            refine_surface(
                initial_surface, corners, FREE_PARAMETER_MASKS[kind], MAX_FIT_STEPS, FIT_CONVERGENCE_THRESHOLD
            )
        )
        if (
            face.radius > 0
            and np.abs(compute_signed_distances(face, points)).max() <= EXACT_FIT_FRACTION * tolerance
        ):
            normal_agreement = np.vecdot(compute_face_normals(face, corners), normals) @ model.areas[
                sampled
            ].repeat(3)
            if abs(normal_agreement) > REFIT_COSINE * 3 * model.areas[sampled].sum():
                return face
    return None


def _select_patch_borders(borders: FaceBorders, areas: Floats, is_patch: Bools, is_planar: Bools) -> Bools:
    """Return a mask of the `borders` that smoothly join two patches of one free-form surface."""
    first, second = borders.first, borders.second
    is_selected: Bools = (
        is_patch[first] & is_patch[second] & (np.abs(borders.dihedral_angle) < MAX_PATCH_ANGLE)
    )
    planar_area, curved_area = np.where(
        is_planar[first], (areas[first], areas[second]), (areas[second], areas[first])
    )
    is_selected &= (is_planar[first] == is_planar[second]) | (
        planar_area < MAX_FRAGMENT_AREA_RATIO * curved_area
    )
    if not is_selected.any():
        return is_selected

    def sum_border_lengths(
        mask: Bools, first_weights: Floats | float = 1.0, second_weights: Floats | float = 1.0
    ) -> Floats:
        return _sum_at_both_regions(
            first,
            second,
            borders.length_mm * mask * first_weights,
            borders.length_mm * mask * second_weights,
            len(areas),
        )

    log_areas = np.log(areas)
    neighbour_areas = np.exp(
        sum_border_lengths(is_selected, log_areas[second], log_areas[first])
        / (sum_border_lengths(is_selected) + np.finfo(float).tiny)
    )
    # An adjacent sliver inflates any area ratio, so the median patch area is a lower bound.
    is_retained = areas < MAX_PATCH_AREA_RATIO * np.maximum(
        neighbour_areas, np.median(areas[first[is_selected]])
    )
    perimeters = sum_border_lengths(np.ones_like(is_selected))
    for fraction in MIN_SHARED_BORDER_FRACTIONS:
        is_retained &= is_planar | (sum_border_lengths(is_selected) >= fraction * perimeters)
        is_selected &= is_retained[first] & is_retained[second]
    return is_selected


def _sum_at_both_regions(
    first: Ints, second: Ints, first_values: Floats, second_values: Floats, region_count: int
) -> Floats:
    """Return per-region sums of `first_values` by `first` and `second_values` by `second`."""
    return sum_by_label(first, first_values, region_count) + sum_by_label(second, second_values, region_count)
