"""Detection of threads, knurls and gear teeth, each of which becomes one round solid or hole."""

from collections.abc import Iterator

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints
from partsight.geometry.model import FaceKind
from partsight.geons.decomposition.attributes import estimate_symmetry_axis
from partsight.geons.decomposition.detectors.revolved_features import MAX_FULL_MEAN_NORMAL, make_revolved_geon
from partsight.geons.decomposition.face_graph import FaceGraph, WeightedPoints
from partsight.geons.decomposition.geon_candidate import GeonCandidate

MAX_FLANK_WIDTH_FRACTION = 0.06  # Of the part size: wider faces are not flanks of a thread or tooth.
MIN_AREA_FRACTION = 0.004  # Of the surface: admits a tapped hole in a plate.
MAX_PATCH_COUNT, MAX_CYLINDER_COUNT, MAX_BAND_COUNT = 16, 2, 4  # They bound the time; the largest are kept.
MIN_ROOT_TO_CREST_RATIO = 0.6  # Of the radii: deeper gaps lie between arms or spokes.
END_FACE_COSINE = 0.9998  # Tight, because a thread's flank is tilted only by its lead angle.
FLANK_COSINE = np.cos(np.radians(32))  # A hexagon's normals deviate up to 30 degrees from the radius.
MIN_FLANK_AREA_FRACTION = 0.15  # Low, because a bolt is threaded over only part of its length.
MIN_TANGENTIAL_FLANKS, MIN_AXIAL_FLANKS = 15.0, 5.0  # Eight teeth, or three turns of a thread.
MIN_HELICAL_FLANKS = 3.0  # In both directions at once: a short lead-screw nut has few.
MAX_MEAN_RADIAL_DIRECTION = 0.1  # The mean radial unit vector is 0 for ridges all around an axis.
MIN_MEAN_RADIAL_NORMAL = 0.15  # Excludes the coils of a spring, which have 0.
ROOT_AND_CREST_QUANTILES = (0.08, 0.92)  # Exclude chamfers and run-outs.


def detect_periodic_features(graph: FaceGraph, unassigned: Bools) -> list[GeonCandidate]:
    """Return the threads, knurls and gears among the `unassigned` faces; none for a single view."""
    candidates: list[GeonCandidate] = []
    for point, axis, region in _propose_axes(graph) if graph.is_full_view else ():
        for faces in _find_radial_bands(graph, unassigned, point, axis):
            if region[faces].any() and (candidate := _fit_periodic_feature(graph, faces, axis)):
                candidates.append(candidate)
                unassigned = unassigned & ~graph.make_face_mask(faces)
    return candidates


def _propose_axes(graph: FaceGraph) -> Iterator[tuple[Floats, Floats, Bools]]:
    """Yield axis hypotheses as a point, a direction and a mask of the faces to which they apply.

    They come from patches of narrow faces, from the largest cylinders and from the whole part.
    """
    adjacency, all_faces = graph.adjacency, np.ones(len(graph.faces), bool)
    perimeters = np.bincount(adjacency.face, adjacency.lengths, len(graph.faces))
    free_form = graph.kinds == FaceKind.FREE_FORM
    is_narrow = free_form | (2 * graph.areas < MAX_FLANK_WIDTH_FRACTION * graph.size_mm * perimeters)
    both_narrow = is_narrow[adjacency.face] & is_narrow[adjacency.neighbour]
    for component in graph.find_large_components(is_narrow, both_narrow, MIN_AREA_FRACTION)[:MAX_PATCH_COUNT]:
        if len(component) > 1 or free_form[component[0]]:
            patch = graph.get_face_vertices(component)
            yield patch.centre, estimate_symmetry_axis(patch), graph.make_face_mask(component)
    full_cylinders = (graph.kinds == FaceKind.CYLINDER) & (
        np.linalg.norm(graph.mean_normals, axis=1) < MAX_FULL_MEAN_NORMAL
    )
    for face in np.flatnonzero(full_cylinders)[:MAX_CYLINDER_COUNT]:
        yield graph.faces[face].origin, graph.axes[face], all_faces
    yield graph.vertices.centre, estimate_symmetry_axis(graph.vertices), all_faces


def _find_radial_bands(graph: FaceGraph, unassigned: Bools, point: Floats, axis: Floats) -> list[Ints]:
    """Return the largest face components at a nearly constant radius from `axis` through `point`."""
    offsets, adjacency, starts = graph.vertices.points - point, graph.adjacency, graph.vertex_starts[:-1]
    squared_radii = np.vecdot(offsets, offsets) - (offsets @ axis) ** 2
    band = unassigned & (
        np.minimum.reduceat(squared_radii, starts)
        > MIN_ROOT_TO_CREST_RATIO**2 * np.maximum.reduceat(squared_radii, starts)
    )
    band &= ~((graph.kinds == FaceKind.PLANE) & (np.abs(graph.axes @ axis) > END_FACE_COSINE))
    groups = graph.find_large_components(
        band, band[adjacency.face] & band[adjacency.neighbour], MIN_AREA_FRACTION
    )
    bands = [faces for faces in groups if len(faces) > 1 or graph.kinds[faces[0]] == FaceKind.FREE_FORM]
    return bands[:MAX_BAND_COUNT]


def _fit_periodic_feature(graph: FaceGraph, faces: Ints, axis: Floats) -> GeonCandidate | None:
    """Return the round geon that `faces` form around `axis`, or None if they have too few flanks.

    Flanks are counted by their projected area, axially for threads and tangentially for teeth.
    """
    patch = _collect_vertices_and_centroids(graph, faces)
    centre, area_fractions = patch.centre, patch.areas / patch.areas.sum()
    heights = (patch.points - centre) @ axis
    radial_directions = patch.points - centre - np.outer(heights, axis)
    radii = np.linalg.norm(radial_directions, axis=1) + np.finfo(float).tiny
    radial_directions /= radii[:, None]
    radial_normals, axial_normals = np.vecdot(patch.normals, radial_directions), patch.normals @ axis
    surrounds_axis = (
        np.linalg.norm(area_fractions @ radial_directions) < MAX_MEAN_RADIAL_DIRECTION
        and abs(area_fractions @ radial_normals) > MIN_MEAN_RADIAL_NORMAL
    )
    if (
        not surrounds_axis
        or area_fractions @ (np.abs(radial_normals) < FLANK_COSINE) < MIN_FLANK_AREA_FRACTION
    ):
        return None
    root, crest = np.quantile(radii, ROOT_AND_CREST_QUANTILES, weights=area_fractions, method="inverted_cdf")
    if not MIN_ROOT_TO_CREST_RATIO * crest < root < crest - graph.tolerance_mm:
        return None
    tangential_normals = np.vecdot(patch.normals, np.cross(axis, radial_directions))
    tangential_flanks = _sum_opposed_areas(patch.areas * tangential_normals) / (
        (crest - root) * np.ptp(heights)
    )
    axial_flanks = _sum_opposed_areas(patch.areas * axial_normals) / ((crest - root) * np.pi * (crest + root))
    is_hole = bool(area_fractions @ radial_normals < 0)
    helical = is_hole and min(tangential_flanks, axial_flanks) > MIN_HELICAL_FLANKS
    if not (tangential_flanks > MIN_TANGENTIAL_FLANKS or axial_flanks > MIN_AXIAL_FLANKS or helical):
        return None
    box_centre = centre + axis * (heights.min() + heights.max()) / 2
    return make_revolved_geon(is_hole, "constant", box_centre, axis, np.ptp(heights), crest, faces)


def _sum_opposed_areas(signed_areas: Floats) -> float:
    """Return the total of the projected `signed_areas` that is cancelled by areas of the opposite sign."""
    return float(np.abs(signed_areas).sum() - abs(signed_areas.sum()))


def _collect_vertices_and_centroids(graph: FaceGraph, faces: Ints) -> WeightedPoints:
    """Return the vertices of `faces` plus the centroids of the planar ones.

    A regular polygon's vertices lie on a circle, so only the centroids distinguish the two.
    """
    patch, planes = graph.get_face_vertices(faces), faces[graph.kinds[faces] == FaceKind.PLANE]
    vertex_areas = patch.areas * np.where(graph.kinds[patch.faces] == FaceKind.PLANE, 0.5, 1.0)
    return WeightedPoints(
        np.vstack([patch.points, graph.centres[planes]]),
        np.vstack([patch.normals, graph.mean_normals[planes]]),
        np.append(vertex_areas, graph.areas[planes] / 2),
        np.append(patch.faces, planes),
    )
