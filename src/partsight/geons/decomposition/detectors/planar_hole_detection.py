"""Detection of round holes that a scan shows only as empty circles in a planar face."""

from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from partsight.geometry.arrays import Bools, Floats
from partsight.geometry.fitting.least_squares import fit_circle
from partsight.geometry.model import FaceKind
from partsight.geometry.pose import build_frame_along
from partsight.geons.decomposition.detectors.revolved_features import COAXIAL_COSINE, make_revolved_geon
from partsight.geons.decomposition.face_graph import FaceGraph
from partsight.geons.decomposition.geon_candidate import GeonCandidate

MAX_PLANE_COUNT = 8  # Bounds the time; faces are sorted largest first.
MIN_PLANE_POINT_COUNT = 100  # A smaller face cannot surround the smallest detectable hole.
MAX_RASTER_SIZE_PX = 400  # Bounds the time of the distance transform.
MIN_RADIUS_SPACINGS = 1.9  # Random points leave such a circle empty once in 80,000.
SECTOR_COUNT_RANGE = (6, 24)  # Each angular sector of a boundary is about two point spacings wide.
MAX_RESIDUAL_SPACINGS = 0.55  # The radial standard deviation that random sampling gives a boundary.
MAX_RESIDUAL_FRACTION = 0.03  # Of the radius; a hexagon has 0.045.
BOUNDARY_BIAS_SPACINGS = 0.35  # The mean distance of boundary points outside the true circle.
CERTAIN_RADIUS_SPACINGS = 2.8  # A larger empty circle is no sampling accident, so it needs no wall points.
WALL_DEPTH_SPACINGS = 3.0  # Points further from the plane may belong to other features.
MIN_RELIABLE_WALL_POINTS = 40  # Such a wall gives a better diameter than the empty circle.
SAME_HOLE_TOLERANCE = 0.25  # Of the diameter: allows for the error of a circle a few spacings wide.


def add_planar_holes(graph: FaceGraph, candidates: list[GeonCandidate]) -> list[GeonCandidate]:
    """Return `candidates` plus the round holes in a scan's planes, which replace their wall fragments."""
    if graph.spacing_mm == 0:
        return candidates
    point_counts, holes = np.diff(graph.vertex_starts), list[GeonCandidate]()
    planes = np.flatnonzero((graph.kinds == FaceKind.PLANE) & (point_counts >= MIN_PLANE_POINT_COUNT))
    for face in planes[:MAX_PLANE_COUNT]:
        for hole, walls in _detect_holes_in_plane(graph, face):
            overlapping = [
                candidate for candidate in candidates if candidate.is_hole and walls[candidate.faces].any()
            ]
            if not any(
                point_counts[candidate.faces].sum() >= MIN_RELIABLE_WALL_POINTS
                and _is_as_wide(candidate, hole)
                for candidate in overlapping
            ):
                candidates = [
                    candidate
                    for candidate in candidates
                    if candidate not in overlapping or _is_wider(candidate, hole)
                ]
                holes = _merge_hole(holes, hole)
    return candidates + holes


def _is_as_wide(candidate: GeonCandidate, hole: GeonCandidate) -> bool:
    """Return whether the section of `candidate` is about as wide as `hole`, or wider."""
    return bool(candidate.geon.size_mm[2] > (1 - SAME_HOLE_TOLERANCE) * hole.box.sides[1])


def _is_wider(candidate: GeonCandidate, hole: GeonCandidate) -> bool:
    """Return whether `candidate` is clearly wider than `hole`, as a counterbore is."""
    return bool(candidate.geon.size_mm[1] > (1 + 2 * SAME_HOLE_TOLERANCE) * hole.box.sides[1])


def _detect_holes_in_plane(graph: FaceGraph, face: int) -> Iterator[tuple[GeonCandidate, Bools]]:
    """Yield each round hole in the planar `face`, with a mask of the faces on its wall."""
    basis, origin, on_face = (
        build_frame_along(graph.axes[face]),
        graph.centres[face],
        graph.vertices.faces == face,
    )
    spacing = float(np.sqrt(graph.areas[face] / on_face.sum()))
    local_points = (graph.vertices.points - origin) @ basis.T
    planar_points, heights = local_points[on_face, :2], local_points[:, 2]
    empty_circles = _find_empty_circles(planar_points, spacing)
    boundaries = (_fit_boundary_circle(planar_points, *circle, spacing) for circle in empty_circles)
    for centre, radius in filter(None, boundaries):
        radial_offset = np.linalg.norm(local_points[:, :2] - centre, axis=1) - radius
        near = (radial_offset < spacing / 2) & (np.abs(heights) < WALL_DEPTH_SPACINGS * spacing)
        occluding = near & (
            heights > np.where(radial_offset < -spacing, -graph.tolerance_mm, graph.tolerance_mm)
        )
        wall = near & (heights < -graph.tolerance_mm) & (radial_offset > -spacing)
        if not occluding.any() and (
            wall.any() or (radius > CERTAIN_RADIUS_SPACINGS * spacing and not graph.is_full_view)
        ):
            hole_centre = origin + centre @ basis[:2] - spacing / 2 * basis[2]
            hole = make_revolved_geon(
                True, "constant", hole_centre, basis[2], spacing, radius, np.zeros(0, int)
            )
            yield hole, graph.make_face_mask(graph.vertices.faces[wall])


def _find_empty_circles(planar_points: Floats, spacing: float) -> list[tuple[Floats, float]]:
    """Return the centre and radius of the largest circle in each void inside (n, 2) `planar_points`."""
    pixel_size = max(spacing / 2, float(np.ptp(planar_points, axis=0).max()) / MAX_RASTER_SIZE_PX)
    raster_origin = planar_points.min(axis=0) - 2 * MIN_RADIUS_SPACINGS * spacing - pixel_size
    cells = np.rint((planar_points - raster_origin) / pixel_size).astype(int)
    empty = np.ones(cells.max(axis=0) + cells.min(axis=0) + 1, np.uint8)
    empty[cells[:, 0], cells[:, 1]] = 0
    clearance = cv2.distanceTransform(empty, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) * pixel_size
    label_count, labels = cv2.connectedComponents(
        (clearance > MIN_RADIUS_SPACINGS * spacing).astype(np.uint8)
    )
    centre_indices = (
        np.where(labels == label, clearance, 0).argmax()
        for label in range(1, label_count)
        if label != labels[0, 0]
    )
    return [
        (
            raster_origin + pixel_size * np.array(np.unravel_index(flat_index, labels.shape)),
            float(clearance.flat[flat_index]),
        )
        for flat_index in centre_indices
    ]


def _fit_boundary_circle(
    planar_points: Floats, centre: Floats, clearance: float, spacing: float
) -> tuple[Floats, float] | None:
    """Fit a circle to the nearest of `planar_points` in each sector around `centre`.

    Return its centre and radius in mm, or None if the boundary is not round. `clearance` is the radius of the
    empty circle and `spacing` the point spacing.
    """
    offsets = planar_points - centre
    sector_count = int(np.clip(np.pi * clearance / spacing, *SECTOR_COUNT_RANGE))
    sectors = (np.arctan2(*offsets.T) / (2 * np.pi) % 1 * sector_count).astype(int) % sector_count
    order = np.argsort(np.vecdot(offsets, offsets), kind="stable")
    boundary = planar_points[order[np.unique(sectors[order], return_index=True)[1]]]
    if len(boundary) < sector_count:
        return None
    circle = fit_circle(boundary)
    # Wider sectors find points nearer to the true edge.
    sector_width = 2 * np.pi * clearance / sector_count / spacing
    residual_sigma = np.std(np.linalg.norm(boundary - circle.centre, axis=1))
    if not residual_sigma < max(
        MAX_RESIDUAL_SPACINGS * spacing * min(2 / sector_width, 1), MAX_RESIDUAL_FRACTION * circle.radius
    ):
        return None
    return circle.centre, circle.radius - BOUNDARY_BIAS_SPACINGS * spacing * min(2 / sector_width, 1)


def _merge_hole(holes: list[GeonCandidate], hole: GeonCandidate) -> list[GeonCandidate]:
    """Return `holes` plus `hole`, merged into an existing hole if it is that hole's other opening."""
    for index, existing in enumerate(holes):
        along, *across = existing.box.basis @ (hole.box.centre - existing.box.centre)
        is_coaxial = (
            abs(existing.box.axis @ hole.box.axis) > COAXIAL_COSINE
            and np.hypot(*across) < SAME_HOLE_TOLERANCE * hole.box.sides[1]
        )
        if is_coaxial and _is_as_wide(existing, hole) and _is_as_wide(hole, existing):
            extended_box = existing.box.extend_axially(along + hole.box.sides[0] * np.array([-0.5, 0.5]))
            return [*holes[:index], replace(existing, box=extended_box), *holes[index + 1 :]]
    return [*holes, hole]
