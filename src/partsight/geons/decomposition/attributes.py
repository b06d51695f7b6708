"""Estimation of a geon's axis, and classification of its edge, symmetry and sweep from surface points."""

import cv2
import numpy as np

from partsight.geometry.arrays import Bools, Floats, Points
from partsight.geometry.model import FaceKind
from partsight.geometry.pose import build_frame_along
from partsight.geons.decomposition.face_graph import FaceGraph, WeightedPoints
from partsight.geons.decomposition.geon_candidate import GeonBox, GeonCandidate
from partsight.geons.geon import Edge, Material, Sweep, Symmetry, encode_geon_number

END_CAP_COSINE = 0.95  # A face whose normal is within 18 degrees of the axis is an end cap, not a wall.
MAX_FILLET_RADIUS_FRACTION = 0.36  # Of the section's thickness; a slot's round end has 0.5.
MIN_HYBRID_FRACTION = 0.08  # Of the walls: a small flat or fillet does not make a section hybrid.
# Of the section's width: a circle simplified with the first has no chord as long as the second.
SIMPLIFICATION_TOLERANCE, MAX_CHORD_FRACTION = 0.01, 0.3
MIN_SECTION_AREA_CHANGE = 0.3  # Of the section's area: more than draft or a chamfer removes.
MAX_SYMMETRY_RESIDUAL = 0.06  # Of the section's width: allows for tessellation and scan noise.
END_ZONE_FRACTION = 0.13  # Of the length: a face centred this near an end is a chamfer or fillet.
MAX_DRAFT_SLOPE = 0.1  # About 6 degrees, above usual draft angles.
MAX_BLEND_WIDTH_FRACTION = 0.4  # Of the geon's thickness: narrower faces are chamfers and fillets.
AXIS_TIE_RATIO = 0.94  # Axes within this ratio of the best swept area tie, as a box's three do.
MAX_AXIS_HYPOTHESES = 24  # Bounds the time; faces are sorted largest first.
SUPPORT_DIRECTION_COUNT = 60  # Divisible by every one of `SYMMETRY_ORDERS`.
SYMMETRY_ORDERS = (2, 3, 5)  # Every rotational symmetry up to order 6 includes one of these primes.
_ANGLES = np.arange(SUPPORT_DIRECTION_COUNT) * (2 * np.pi / SUPPORT_DIRECTION_COUNT)
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])


def fit_straight_geon(
    graph: FaceGraph, material: Material, patch: WeightedPoints, extreme_points: Points, axis: Floats
) -> GeonCandidate:
    """Classify the geon that `patch` bounds along the unit vector `axis`.

    Its box is the tightest that contains the (n, 3) `extreme_points`.
    """
    section_basis = build_frame_along(axis)[:2]
    section = compute_convex_hull((extreme_points - extreme_points[0]) @ section_basis.T)
    box = _fit_minimum_box(extreme_points, axis, section_basis, section)
    slopes = patch.normals @ axis * (1 if material == "solid" else -1)
    walls = (np.abs(slopes) < END_CAP_COSINE) & (
        graph.curvature_radii[patch.faces] > MAX_FILLET_RADIUS_FRACTION * box.sides[1:].min()
    )
    walls &= (
        np.abs((graph.centres[patch.faces] - box.centre) @ axis) <= (0.5 - END_ZONE_FRACTION) * box.sides[0]
    )
    edge = _classify_edge(graph, patch, walls, section)
    sweep = _classify_sweep(patch, slopes * walls, box, compute_polygon_area(section))
    number = encode_geon_number(material, "straight", edge, _classify_symmetry(section), sweep)
    return GeonCandidate(number, box, np.unique(patch.faces))


def estimate_sweep_axis(graph: FaceGraph, patch: WeightedPoints, extreme_points: Points) -> Floats:
    """Return the unit vector to which most of `patch` is parallel or perpendicular.

    Where three tie, as on a box, choose the one along which `extreme_points` have the most distinct extent.
    """
    faces = np.unique(patch.faces)
    axes = graph.axes[faces[graph.kinds[faces] <= FaceKind.CONE][:MAX_AXIS_HYPOTHESES]]
    axes = np.vstack([axes, patch.extrusion_direction])
    min_extent = np.ptp(axes @ extreme_points.T, axis=1).min()
    is_blend = (graph.areas < 2 * graph.bounding_radii * MAX_BLEND_WIDTH_FRACTION * min_extent)[patch.faces]
    swept_areas = _compute_swept_areas(axes @ patch.normals.T, patch.areas * ~is_blend)
    axes = axes[swept_areas >= AXIS_TIE_RATIO * swept_areas.max()]
    second_axis = axes[np.abs(axes @ axes[0]).argmin()]
    if abs(second_axis @ axes[0]) > MAX_DRAFT_SLOPE:
        return np.asarray(axes[0])
    distinct_direction = select_distinct_direction(
        extreme_points, np.array([axes[0], second_axis, np.cross(axes[0], second_axis)])
    )
    return np.asarray(axes[np.abs(axes @ distinct_direction).argmax()])


def _compute_swept_areas(slopes: Floats, areas: Floats) -> Floats:
    """Return, for each axis, the area of the end caps plus that of parallel or uniformly tapered walls.

    `slopes` is (axes, n), the normals' components along each axis; `areas` is (n,).
    """
    is_end_cap = np.abs(slopes) > 1 - MAX_DRAFT_SLOPE**2
    mean_slopes = (slopes * ~is_end_cap) @ areas / (~is_end_cap @ areas + np.finfo(float).tiny)
    is_parallel, is_tapered = (
        np.abs(slopes - slope) < MAX_DRAFT_SLOPE for slope in (0.0, mean_slopes[:, None])
    )
    return np.asarray(np.maximum((is_end_cap | is_parallel) @ areas, (is_end_cap | is_tapered) @ areas))


def estimate_symmetry_axis(patch: WeightedPoints) -> Floats:
    """Return the axis of revolution of `patch`: the principal axis with the distinct eigenvalue.

    The points or the normals decide, whichever have the more distinct eigenvalue.
    """
    variances, point_directions = patch.principal_axes
    normal_moments, normal_directions = patch.normal_principal_axes
    eigenvalues, axes = np.array([variances, normal_moments]), np.array([point_directions, normal_directions])
    eigengaps = np.abs(np.diff(eigenvalues)) / (eigenvalues.sum(axis=1, keepdims=True) + np.finfo(float).tiny)
    best_row = np.abs(np.diff(eigengaps)).argmax()
    return np.asarray(axes[best_row, 2 * eigengaps[best_row].argmax()])


def select_distinct_direction(points: Points, basis: Floats) -> Floats:
    """Return the row of `basis` along which the extent of `points` differs most from the median extent.

    This is a plate's thickness or a bar's length.
    """
    extents = np.ptp(basis @ points.T, axis=1)
    log_extents = np.log(extents + extents.max() / 1000 + np.finfo(float).tiny)
    return np.asarray(basis[np.abs(log_extents - np.sort(log_extents)[1]).argmax()])


def compute_convex_hull(points: Floats, tolerance: float = 0.0) -> Floats:
    """Return the anticlockwise hull of (n, 2) `points`, simplified within `tolerance`.

    The points must lie near the origin, because OpenCV works in single precision.
    """
    hull = cv2.convexHull(points.astype(np.float32))
    simplified = cv2.approxPolyDP(hull, tolerance, closed=True) if tolerance else hull
    return np.asarray(simplified if len(simplified) > 3 else hull, float).reshape(-1, 2)


def compute_polygon_area(corners: Floats) -> float:
    """Return the area of the polygon with (n, 2) `corners`."""
    return float(cv2.contourArea(corners.astype(np.float32)))


def _fit_minimum_box(extreme_points: Points, axis: Floats, section_basis: Floats, section: Floats) -> GeonBox:
    """Return the box along `axis` around `extreme_points`, rotated to fit `section` most tightly."""
    angle = np.radians(cv2.minAreaRect(section.astype(np.float32))[2])
    cosine, sine = np.cos(angle), np.sin(angle)
    box = GeonBox.from_points(
        extreme_points, np.vstack([axis, np.array([[cosine, sine], [-sine, cosine]]) @ section_basis])
    )
    if box.sides[1] >= box.sides[2]:
        return box
    return GeonBox(box.centre, box.basis[[0, 2, 1]], box.sides[[0, 2, 1]])


def _classify_edge(graph: FaceGraph, patch: WeightedPoints, walls: Bools, section: Floats) -> Edge:
    """Classify the section's edges from the `walls` mask of `patch` or, if it is empty, from `section`."""
    if walls.any():
        weights, is_straight = patch.areas * walls, graph.kinds[patch.faces] == FaceKind.PLANE
    else:
        width = float(np.ptp(section, axis=0).max())
        corners = compute_convex_hull(section, SIMPLIFICATION_TOLERANCE * width)
        weights = np.linalg.norm(corners - np.roll(corners, 1, axis=0), axis=1)
        is_straight = weights > MAX_CHORD_FRACTION * width
        # Scan points seldom reach a corner, so short hull edges are ignored.
        weights *= is_straight | (weights > 4 * graph.spacing_mm)
    total, straight_total = weights.sum(), weights @ is_straight
    if straight_total <= MIN_HYBRID_FRACTION * total:
        return "curved"
    return "straight" if total - straight_total <= MIN_HYBRID_FRACTION * total else "hybrid"


def _classify_sweep(patch: WeightedPoints, slopes: Floats, box: GeonBox, section_area: float) -> Sweep:
    """Classify the sweep by the section area that sloping walls remove towards each end of `box`.

    `slopes` holds the axial normal component of each wall point of `patch`, and 0 elsewhere.
    """
    projected_areas = patch.areas * slopes
    in_upper_half = (patch.points - box.centre) @ box.axis > 0
    upper_area_loss, lower_area_loss = projected_areas @ in_upper_half, -(projected_areas @ ~in_upper_half)
    if min(upper_area_loss, lower_area_loss) > MIN_SECTION_AREA_CHANGE * section_area / 2:
        return "bulging"
    return (
        "tapering"
        if abs(upper_area_loss - lower_area_loss) > MIN_SECTION_AREA_CHANGE * section_area
        else "constant"
    )


def _classify_symmetry(section: Floats) -> Symmetry:
    """Classify the (n, 2) convex `section` as symmetric if a partial rotation maps it onto itself."""
    moments = cv2.moments(section.astype(np.float32))
    if moments["m00"] == 0:
        return "symmetric"
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    support = ((section - centre) @ _DIRECTIONS.T).max(axis=0)
    widths = support + np.roll(support, SUPPORT_DIRECTION_COUNT // 2)
    residual = min(
        (np.abs(support - np.roll(support, SUPPORT_DIRECTION_COUNT // order)) / widths).max()
        for order in SYMMETRY_ORDERS
    )
    return "symmetric" if residual <= MAX_SYMMETRY_RESIDUAL else "asymmetric"
