"""A simulated range scanner, for the demo and for tests with ground truth."""

from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Points, Pose
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.fitting.least_squares import compute_distances_and_normals
from partsight.geometry.model import FaceKind, Model
from partsight.geometry.point_cloud.voxel_hash import pack_voxel_coordinates
from partsight.geometry.pose import (
    apply_pose,
    build_frame_along,
    invert_pose,
    rotate_vectors,
    sample_random_pose,
    sample_sphere_directions,
)
from partsight.geometry.scan import Scan
from partsight.geometry.segmentation.face_recovery import find_exact_faces

# Lengths are fractions of the part's diagonal.
NOISE_FRACTION = 0.001
SPACING_FRACTION = 1 / 160
STAND_OFF = 2.5  # Sensor distance; the part subtends about 23 degrees.
MAX_TRANSLATION = 3.0  # Of the scanner's origin from the model's, along each axis.
TABLE_FIELD = 0.7  # Half the side of the field of view, when there is a table to fill it.
MAX_CHORD_ERROR = 0.004  # A face further than this from its triangles is scanned as they are.
OUTLIER_MARGIN = 0.1  # Outliers fill the scan's bounding box plus this margin.

OUTLIER_FRACTION = 0.003
VIEW_COUNT = 24  # For a scan all round.
GRAZING_COSINE = 0.2  # Light that meets a surface more than 78 degrees off its normal does not come back.
MAX_TILT = np.radians(50)  # Of a single view from the vertical.


@dataclass(frozen=True, slots=True, eq=False)
class SimulatedScan:
    scan: Scan
    pose: Pose  # The true one, scan to CAD.
    on_part: Bools  # False for the table and for outliers.


def simulate_scan(
    model: Model,
    seed: int = 0,
    *,
    all_round: bool = False,
    table: bool = False,
    noise_mm: float | None = None,
    spacing_mm: float | None = None,
    outlier_fraction: float = OUTLIER_FRACTION,
    faceted: bool = False,
    up: Floats | None = None,
) -> SimulatedScan:
    """Simulate a single-view or `all_round` scan of `model` in a random pose.

    Noise lies along the line of sight. With `table`, the part rests on a support plane and is seen from
    above. Points lie on the analytic faces unless `faceted`. `noise_mm` and `spacing_mm` default to 0.1% and
    0.6% of the diagonal. `up` is the vertical as a unit vector in the model frame; random by default.
    """
    rng = np.random.default_rng(seed)
    diagonal_mm = model.diagonal_mm
    spacing = SPACING_FRACTION * diagonal_mm if spacing_mm is None else spacing_mm
    if up is None:
        up = _sample_resting_direction(model, rng) if table else sample_random_pose(rng)[2, :3]
    surface = Surface(model.vertices, model.triangles)
    views = [
        _scan_single_view(model, surface, view_direction, up if table else None, spacing, rng)
        for view_direction in _sample_view_directions(up, all_round, table, rng)
    ]
    points, rays, triangles = (np.concatenate(part) for part in zip(*views, strict=True))
    if all_round:
        kept = _downsample_by_voxel(points, spacing, rng)
        points, rays, triangles = points[kept], rays[kept], triangles[kept]
    if not faceted:
        points = _project_to_analytic_faces(model, points, triangles)
    points += rays * rng.normal(
        0, NOISE_FRACTION * diagonal_mm if noise_mm is None else noise_mm, (len(points), 1)
    )
    low, high = (
        points.min(axis=0) - OUTLIER_MARGIN * diagonal_mm,
        points.max(axis=0) + OUTLIER_MARGIN * diagonal_mm,
    )
    outliers = rng.uniform(low, high, (round(outlier_fraction * len(points)), 3))
    pose = sample_random_pose(rng, MAX_TRANSLATION * diagonal_mm)
    in_scanner = apply_pose(invert_pose(pose), np.vstack([points, outliers]))
    return SimulatedScan(Scan(in_scanner), pose, np.pad(triangles >= 0, (0, len(outliers))))


def _sample_resting_direction(model: Model, rng: np.random.Generator) -> Floats:
    """Sample the up vector for `model` resting on a convex hull facet, weighted by area."""
    from scipy.spatial import ConvexHull

    hull = ConvexHull(model.vertices, qhull_options="QJ")
    areas = Model(model.vertices, hull.simplices).areas
    return np.asarray(-hull.equations[rng.choice(len(areas), p=areas / areas.sum()), :3])


def _sample_view_directions(up: Floats, all_round: bool, table: bool, rng: np.random.Generator) -> Points:
    """Return (n, 3) unit vectors from the part towards the sensor positions."""
    if all_round:
        directions = rotate_vectors(sample_random_pose(rng), sample_sphere_directions(VIEW_COUNT))
        return directions[directions @ up > GRAZING_COSINE] if table else directions
    tilt, azimuth = MAX_TILT * np.sqrt(rng.random()), rng.uniform(0, 2 * np.pi)
    view_direction = np.array(
        [[np.sin(tilt) * np.cos(azimuth), np.sin(tilt) * np.sin(azimuth), np.cos(tilt)]]
    )
    return np.asarray(view_direction @ build_frame_along(up))


def _scan_single_view(
    model: Model,
    surface: Surface,
    view_direction: Floats,
    up: Floats | None,
    spacing: float,
    rng: np.random.Generator,
) -> tuple[Points, Points, Ints]:
    """Return one view's (n, 3) points, (n, 3) rays and (n,) triangle indices, -1 on the support plane."""
    diagonal_mm, frame = model.diagonal_mm, build_frame_along(view_direction)
    centre = (model.vertices.min(axis=0) + model.vertices.max(axis=0)) / 2
    camera_vertices = (model.vertices - centre) @ frame.T
    outline = camera_vertices[:, :2] / (1 - camera_vertices[:, 2:] / (STAND_OFF * diagonal_mm))
    half_field = np.abs(outline).max(axis=0) if up is None else np.full(2, TABLE_FIELD * diagonal_mm)
    steps = [np.arange(-half - spacing * rng.random(), half + spacing, spacing) for half in half_field]
    rays = np.stack(np.meshgrid(*steps, [-STAND_OFF * diagonal_mm]), axis=-1).reshape(-1, 3) @ frame
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    sensor_position = centre + STAND_OFF * diagonal_mm * view_direction
    hits = surface.cast(sensor_position, rays)
    ranges, normals = hits.distances, model.normals[hits.triangles]
    if up is not None:
        missed = hits.triangles < 0
        ranges[missed], normals[missed] = (
            ((model.vertices @ up).min() - sensor_position @ up) / (rays[missed] @ up),
            up,
        )
    returned = (ranges > 0) & np.isfinite(ranges) & (np.abs((normals * rays).sum(axis=1)) > GRAZING_COSINE)
    return sensor_position + ranges[returned, None] * rays[returned], rays[returned], hits.triangles[returned]


def _downsample_by_voxel(points: Points, spacing: float, rng: np.random.Generator) -> Ints:
    """Return the index of one random point per voxel of side `spacing`."""
    shuffled = rng.permutation(len(points))
    cells = ((points[shuffled] - points.min(axis=0)) / spacing).astype(np.int64)
    keys = pack_voxel_coordinates(cells)
    return shuffled[np.unique(keys, return_index=True)[1]]


def _project_to_analytic_faces(model: Model, points: Points, triangles: Ints) -> Points:
    """Project (n, 3) `points` from their `triangles` onto the corresponding analytic faces."""
    if model.face_of_triangle is None:
        return points
    exact, faces = points.copy(), np.where(triangles < 0, -1, model.face_of_triangle[triangles])
    for index in np.flatnonzero(find_exact_faces(model)).tolist():
        if (face := model.faces[index]).kind != FaceKind.PLANE:
            rows = np.flatnonzero(faces == index)
            distances, normals = compute_distances_and_normals(face, points[rows])
            if np.abs(distances).max(initial=0.0) < MAX_CHORD_ERROR * model.diagonal_mm:
                exact[rows] -= distances[:, None] * normals
    return exact
