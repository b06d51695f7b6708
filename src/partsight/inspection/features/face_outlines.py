"""Points along the outline of each nominal face, and the chord error of each free-form face."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from partsight.geometry.arrays import Floats, Ints, Points
from partsight.geometry.mesh.face_adjacency import find_shared_edges, group_indices_by_label
from partsight.geometry.point_cloud.sampling import sample_indices
from partsight.geometry.pose import sample_sphere_directions
from partsight.inspection.features.nominal import NominalModel

OUTLINE_POINT_COUNT = 96  # For each face: under 4° apart around one rim.
CORNER_DIRECTION_COUNT = 24  # The outermost point in each of these directions is always kept.


@dataclass(frozen=True, slots=True, eq=False)
class FaceOutlines:
    """Points on the mesh edges between faces, once for each of the two faces."""

    points: Points
    normals: Points
    face_indices: list[Ints]  # The rows of each face.
    chord_errors_mm: Floats  # For each face: how far its triangles lie from a smooth surface.


@lru_cache(maxsize=4)
def compute_face_outlines(nominal: NominalModel) -> FaceOutlines:
    """Return about `OUTLINE_POINT_COUNT` points on the outline of each face of `nominal`."""
    model, edges = nominal.model, find_shared_edges(nominal.model.triangles)
    starts, vectors = model.vertices[edges.start], model.vertices[edges.end] - model.vertices[edges.start]
    lengths = np.linalg.norm(vectors, axis=1)
    is_border = nominal.face_of_triangle[edges.first] != nominal.face_of_triangle[edges.second]
    borders = np.tile(np.flatnonzero(is_border), 2)
    triangles = np.append(edges.first[is_border], edges.second[is_border])
    faces = nominal.face_of_triangle[triangles]
    perimeters = np.bincount(faces, lengths[borders], nominal.face_count).clip(min=1e-30)
    counts = np.ceil(OUTLINE_POINT_COUNT * lengths[borders] / perimeters[faces]).astype(int).clip(min=1) + 1
    rows = np.repeat(np.arange(len(borders)), counts)
    fractions = (np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]) / (counts[rows] - 1)
    points = starts[borders[rows]] + fractions[:, None] * vectors[borders[rows]]
    directions, selected = sample_sphere_directions(CORNER_DIRECTION_COUNT), [np.zeros(0, int)]
    for indices in filter(len, group_indices_by_label(faces[rows], nominal.face_count)):
        corners = (points[indices] @ directions.T).argmax(axis=0)
        selected.append(indices[np.union1d(corners, sample_indices(len(indices), 2 * OUTLINE_POINT_COUNT))])
    kept = np.concatenate(selected)
    # A chord of length h between facets at an angle a lies a h / 8 below its arc.
    first, second = edges.first[~is_border], edges.second[~is_border]
    angles = np.linalg.norm(model.normals[first] - model.normals[second], axis=1)
    areas, inner_faces = model.areas[first] + model.areas[second], nominal.face_of_triangle[first]
    sags = angles * areas / lengths[~is_border].clip(min=1e-30) / 8
    mean_squares = np.bincount(inner_faces, areas * sags**2, nominal.face_count) / np.bincount(
        inner_faces, areas, nominal.face_count
    ).clip(min=1e-30)
    return FaceOutlines(
        points[kept],
        model.normals[triangles[rows[kept]]],
        group_indices_by_label(faces[rows[kept]], nominal.face_count),
        3 * np.sqrt(mean_squares),
    )
