"""Detection of excess material that may be an artefact of scanning: a mesher's fill, or a reference sticker.

A blocked hole or a thin deposit looks the same, so an artefact prevents a pass but causes no failure.
"""

import numpy as np

from partsight.geometry.arrays import Bools
from partsight.geometry.fitting.least_squares import fit_circle
from partsight.geometry.mesh.face_adjacency import compute_covered_angle
from partsight.geometry.point_cloud.sampling import build_kd_tree, compute_principal_axes, sample_indices
from partsight.geometry.pose import sample_sphere_directions
from partsight.inspection.features.nominal import RAY_OFFSET_FRACTION, NominalModel
from partsight.inspection.measurement.clutter import cluster_points
from partsight.inspection.measurement.correspondences import Correspondences
from partsight.inspection.measurement.part_isolation import IsolatedPart
from partsight.inspection.verdict import format_location

MIN_POINT_COUNT = 5  # Fewer cause no failure.
MAX_CLUSTER_COUNT = 200  # The largest are examined, which bounds the time on a wrong part.
SAMPLE_COUNT, RAY_SAMPLE_COUNT, RAY_COUNT = 500, 16, 200  # Per cluster: resolves the escaping rays to 1%.
MIN_CLOSURE_FRACTION = 0.15  # Of the cavity's width. Tool wear and taper narrow a hole by far less.
# Of all directions, those in which a point sees out of the model. At a depth of one diameter in a blind hole
# they are 5%, and at half a diameter 15%. A tool leaves a flat or conical floor, and a mesher mostly a dome.
MAX_ESCAPE_FRACTION, MAX_DOME_ESCAPE_FRACTION = 0.08, 0.25
FLAT_SIGMAS = 2.0  # The RMS residual of a flat or conical floor, in standard deviations of the noise.
# The length of a cluster's mean normal: near 0 all round a cavity, and near 1 on one gently curved face.
MAX_RING_NORMAL_LENGTH, MIN_FLAT_NORMAL_LENGTH = 0.5, 0.9
BLEND_FRACTION = 0.25  # Of the cavity's width: a hemispherical fill is within 13% of the radius beyond this.
STICKER_RADIUS_RANGE_MM = (1.0, 7.0)  # Reference targets are sold from 3 to 12 mm across.
MAX_STICKER_HEIGHT_MM = 0.5  # A sticker is about 0.1 mm thick, and scanners overshoot at its edge.
MIN_RIM_ANGLE = np.radians(240)  # Covered by the rim's points; noise leaves some of it within tolerance.
GAP_RADIUS_FRACTION = 0.5  # Of the rim's radius: the scanner's software has cut out at least this much.


def find_scan_artefacts(
    nominal: NominalModel, part: IsolatedPart, is_excess: Bools
) -> tuple[Bools, list[str]]:
    """Return a mask of the points of `part` on possible artefacts, and a blocking reason for each kind.

    `is_excess` masks the points that lie further outside the model than their face allows.
    """
    correspondences, indices = part.correspondences, np.flatnonzero(is_excess)
    is_artefact, fills, stickers = np.zeros(len(correspondences), bool), [], []
    clusters = cluster_points(correspondences.points[indices], part.link_distance_mm, MIN_POINT_COUNT)
    for members in (indices[cluster] for cluster in clusters[:MAX_CLUSTER_COUNT]):
        cluster = correspondences[members[sample_indices(len(members), SAMPLE_COUNT)]]
        if width_mm := _measure_filled_width(nominal, cluster, part.noise_mm):
            fills.append(cluster.points.mean(axis=0))
            margin_mm = max(part.link_distance_mm, BLEND_FRACTION * width_mm)
        elif _is_sticker_rim(nominal, part, cluster):
            stickers.append(cluster.closest_points.mean(axis=0))
            margin_mm = part.link_distance_mm
        else:
            continue
        kd_tree = build_kd_tree(correspondences.points[members])
        is_artefact |= np.isfinite(kd_tree.query(correspondences.points, distance_upper_bound=margin_mm)[0])
    descriptions = (
        (fills, "A surface closes the cavity at {}, deeper than a scanner sees well. Either a mesher filled "
         "it or it is blocked; export the scan without hole filling, or gauge it and ignore the feature."),
        (stickers, "A round gap with a raised rim at {} looks like a reference sticker; scan there without "
         "it, or ignore the region."),
    )  # fmt: skip
    return is_artefact, [
        text.format(format_location(locations[0]) + f" and {len(locations) - 1} more" * (len(locations) > 1))
        for locations, text in descriptions
        if locations
    ]


def _measure_filled_width(nominal: NominalModel, cluster: Correspondences, noise_mm: float) -> float | None:
    """Return the width in mm of the cavity that `cluster` closes out of a scanner's sight, or None."""
    origins = cluster.closest_points + RAY_OFFSET_FRACTION * nominal.size_mm * cluster.normals
    widths = nominal.surface.cast(origins, cluster.normals).distances
    # Points over the cavity's floor have no opposite wall: they show a depth error, which is measured.
    width_mm = float(np.quantile(widths, 0.5, method="higher"))
    if np.ptp(cluster.deviations) < MIN_CLOSURE_FRACTION * width_mm - cluster.deviations.min() / 2:
        return None
    points = cluster.points[sample_indices(len(cluster), RAY_SAMPLE_COUNT)]
    directions = np.tile(sample_sphere_directions(RAY_COUNT), (len(points), 1))
    escape_fraction = np.mean(
        nominal.surface.cast(np.repeat(points, RAY_COUNT, axis=0), directions).triangles < 0
    )
    if escape_fraction < MAX_ESCAPE_FRACTION:
        return width_mm
    is_across = np.ptp(cluster.points, axis=0).max() > width_mm / 2 and (
        np.linalg.norm(cluster.normals.mean(axis=0)) < MAX_RING_NORMAL_LENGTH
    )
    is_dome = is_across and _compute_cone_residual(cluster) > FLAT_SIGMAS * noise_mm
    return width_mm if is_dome and escape_fraction < MAX_DOME_ESCAPE_FRACTION else None


def _compute_cone_residual(cluster: Correspondences) -> float:
    """Return the RMS residual in mm of `cluster` about a cone or plane that is coaxial with its cavity."""
    axis = compute_principal_axes(np.vstack([cluster.normals, -cluster.normals]))[2]
    design, heights = np.column_stack([np.ones(len(cluster)), cluster.deviations]), cluster.points @ axis
    return float(np.std(heights - design @ np.linalg.lstsq(design, heights)[0]))


def _is_sticker_rim(nominal: NominalModel, part: IsolatedPart, cluster: Correspondences) -> bool:
    """Return whether `cluster` is a low ring on one face, around a gap in the scan."""
    is_on_one_face = np.linalg.norm(cluster.normals.mean(axis=0)) > MIN_FLAT_NORMAL_LENGTH
    if not is_on_one_face or np.median(cluster.deviations) > MAX_STICKER_HEIGHT_MM:
        return False
    circle = fit_circle(cluster.points)
    if not STICKER_RADIUS_RANGE_MM[0] < circle.radius < STICKER_RADIUS_RANGE_MM[1]:
        return False
    x, y, _ = compute_principal_axes(cluster.points) @ (cluster.points - circle.centre).T
    gap_radius_mm = part.kd_tree.query(circle.centre, [2])[0][0]
    return bool(
        compute_covered_angle(np.arctan2(y, x)) > MIN_RIM_ANGLE
        and gap_radius_mm > max(GAP_RADIUS_FRACTION * circle.radius, part.spacing_mm)
        # A burr surrounds a hole of the model, where a sticker lies on its surface.
        and nominal.surface.find_closest_points(circle.centre[None]).distances[0]
        < GAP_RADIUS_FRACTION * circle.radius
    )
