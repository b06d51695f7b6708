"""Triangulation of the convex and concave polygons of a mesh."""

import numpy as np

from partsight.geometry.arrays import Floats, Ints, Points

# Incommensurable, so that the dot product orders distinct positions without ties.
_SORT_DIRECTION = np.sqrt([2.0, 3.0, 5.0])


def triangulate_polygons(vertices: Points, polygon_sizes: Ints, indices: Ints) -> Ints:
    """Return (m, 3) triangles that cover the polygons and have their winding.

    `indices` is the concatenation of the polygons' indices in `vertices`, `polygon_sizes` their lengths.
    Points and lines are dropped. A polygon and its reverse get the same diagonals.
    """
    starts = np.cumsum(polygon_sizes) - polygon_sizes
    triangles = [np.empty((0, 3), indices.dtype)]
    for size in np.unique(polygon_sizes[polygon_sizes >= 3]).tolist():
        polygons = indices[starts[polygon_sizes == size, None] + np.arange(size)]
        triangles.append(polygons if size == 3 else _triangulate_equal_sizes(vertices, polygons))
    return np.concatenate(triangles)


def _triangulate_equal_sizes(vertices: Points, polygons: Ints) -> Ints:
    polygon_count, size = polygons.shape
    keys = vertices[polygons] @ _SORT_DIRECTION
    rows, first = np.arange(polygon_count), keys.argmin(axis=1)
    is_reversed = keys[rows, first - 1] < keys[rows, (first + 1) % size]
    steps = np.where(is_reversed, -1, 1)[:, None] * np.arange(size)
    polygons = np.take_along_axis(polygons, (first[:, None] + steps) % size, axis=1)

    triangles = np.stack(np.broadcast_arrays(polygons[:, :1], polygons[:, 1:-1], polygons[:, 2:]), axis=-1)
    offsets = vertices[polygons] - vertices[polygons[:, :1]]
    area_vectors = np.cross(offsets[:, 1:-1], offsets[:, 2:])
    normals = area_vectors.sum(axis=1)
    # A fan is exact if all its triangles face the same way as the polygon.
    is_fan_invalid = (np.einsum("ptx,px->pt", area_vectors, normals) <= 0).any(axis=1)
    for row in np.flatnonzero(is_fan_invalid & normals.any(axis=1) & np.isfinite(normals).all(axis=1)):
        triangles[row] = polygons[row, _clip_ears(offsets[row], normals[row])]
    triangles[is_reversed] = triangles[is_reversed, :, ::-1]
    return triangles.reshape(-1, 3)


def _clip_ears(corners: Points, normal: Floats) -> Ints:
    """Return (n - 2, 3) indices in the (n, 3) `corners` of a polygon that is anticlockwise about `normal`."""
    import manifold3d

    axis = int(np.abs(normal).argmax())
    plane_axes = [(axis + 1) % 3, (axis + 2) % 3][:: 1 if normal[axis] > 0 else -1]
    outline = np.ascontiguousarray(corners[:, plane_axes], np.float64)
    return np.asarray(manifold3d.triangulate([outline], allow_convex=False))
