"""Which side of a sheet of triangles is outside, from the parity of ray crossings.

The method is that of Takayama et al. 2014, "A simple method for correcting facet orientations in polygon
meshes based on ray casting", in its parity mode. It needs neither welded edges nor a consistent winding.
All rays follow three directions, so that sorting them replaces a bounding volume hierarchy.
"""

import numpy as np

from partsight._jit import kernel
from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.mesh.area_sampling import sample_triangle_points, select_by_area
from partsight.geometry.model import Model

_SAMPLES_PER_SHEET = 16  # Each casts three rays, so a sheet gets up to 48 votes.
_MAX_SHEET_COUNT = 4096  # The largest are tested; this bounds the time on a triangle soup.
_MIN_INCIDENCE_COSINE = 0.2  # A grazing ray is likely to cross the cracks between faces.
_COINCIDENCE_FRACTION = 1e-5  # Of the diagonal. A crossing this near a sample is a touching body's face.
# Oblique, because parts' faces and edges follow the axes.
_RAY_FRAME = np.linalg.qr(np.sqrt([[2.0, 3.0, 5.0], [7.0, 29.0, 11.0], [13.0, 1.0, 19.0]]))[0]


def count_orientation_votes(model: Model, sheets: Ints, is_tested: Bools) -> tuple[Floats, Floats]:
    """Return, for each sheet, the numbers of rays that find it facing outwards and inwards.

    `sheets` labels each triangle; only those with `is_tested` get votes. A line that crosses the mesh an
    odd number of times has passed through an open boundary, and does not vote.
    """
    triangle_indices, points = _sample_sheets(model, sheets, is_tested)
    outward_votes, inward_votes = np.zeros(len(is_tested)), np.zeros(len(is_tested))
    for axis in range(3):
        frame = np.roll(_RAY_FRAME, axis, axis=1)
        order = np.argsort(points @ frame[:, 0])
        origins, origin_triangles = points[order] @ frame, triangle_indices[order]
        crossing_counts = np.zeros((len(origins), 3), np.int64)
        _count_crossings(
            model.vertices @ frame,
            model.triangles.astype(np.int64),
            origins,
            origin_triangles,
            _COINCIDENCE_FRACTION * model.diagonal_mm,
            crossing_counts,
        )
        below, coincident, above = crossing_counts.T
        cosines = model.normals[origin_triangles] @ frame[:, 2]
        is_valid = (np.abs(cosines) > _MIN_INCIDENCE_COSINE) & (coincident == 0) & ((below + above) % 2 == 1)
        is_outward = (above % 2 == 0) == (cosines > 0)
        outward_votes += np.bincount(sheets[origin_triangles], is_valid & is_outward, len(is_tested))
        inward_votes += np.bincount(sheets[origin_triangles], is_valid & ~is_outward, len(is_tested))
    return outward_votes, inward_votes


def _sample_sheets(model: Model, sheets: Ints, is_tested: Bools) -> tuple[Ints, Points]:
    """Return the triangle indices and positions of samples that are stratified by area in each sheet."""
    sheet_areas = np.bincount(sheets, model.areas)
    tested = np.flatnonzero(is_tested)
    tested = tested[np.argsort(-sheet_areas[tested], kind="stable")[:_MAX_SHEET_COUNT]]
    fractions = (np.arange(_SAMPLES_PER_SHEET) + 0.5) / _SAMPLES_PER_SHEET
    targets = np.cumsum(sheet_areas)[tested, None] - sheet_areas[tested, None] * fractions
    order = np.argsort(sheets, kind="stable")
    triangle_indices = order[select_by_area(model.areas[order], targets.ravel())]
    corners = model.vertices[model.triangles[triangle_indices]]
    return triangle_indices, sample_triangle_points(corners, np.random.default_rng(0))


@kernel
def _count_crossings(
    vertices: Points, triangles: Ints, origins: Points, origin_triangles: Ints, epsilon: float, counts: Ints
) -> None:
    """Add to the (n, 3) `counts` the triangles below, within `epsilon` of and above each origin along z.

    `origins` are sorted by x. Each origin's own triangle is skipped.
    """
    for triangle in range(len(triangles)):
        a, b, c = triangles[triangle, 0], triangles[triangle, 1], triangles[triangle, 2]
        ax, bx, cx = vertices[a, 0], vertices[b, 0], vertices[c, 0]
        ay, by, cy = vertices[a, 1], vertices[b, 1], vertices[c, 1]
        min_x, max_x, min_y, max_y = min(ax, bx, cx), max(ax, bx, cx), min(ay, by, cy), max(ay, by, cy)
        first, last = 0, len(origins)
        while first < last:
            middle = (first + last) // 2
            first, last = (middle + 1, last) if origins[middle, 0] < min_x else (first, middle)
        for index in range(first, len(origins)):
            x, y = origins[index, 0], origins[index, 1]
            if x > max_x:
                break
            if y < min_y or y > max_y or origin_triangles[index] == triangle:
                continue
            weight_a = (bx - x) * (cy - y) - (by - y) * (cx - x)
            weight_b = (cx - x) * (ay - y) - (cy - y) * (ax - x)
            weight_c = (ax - x) * (by - y) - (ay - y) * (bx - x)
            if min(weight_a, weight_b, weight_c) > 0 or max(weight_a, weight_b, weight_c) < 0:
                z = weight_a * vertices[a, 2] + weight_b * vertices[b, 2] + weight_c * vertices[c, 2]
                height = z / (weight_a + weight_b + weight_c) - origins[index, 2]
                counts[index, int(height >= -epsilon) + int(height > epsilon)] += 1
