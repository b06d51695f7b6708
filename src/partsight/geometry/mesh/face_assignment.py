"""Assignment of a CAD file's exact surfaces to the triangles of an oriented mesh."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from partsight.geometry.arrays import Ints, Points
from partsight.geometry.fitting.least_squares import compute_distances_and_normals
from partsight.geometry.model import Face, FaceKind, Model

_MAX_RESIDUAL_MM = 0.05  # Edges of sloppy exports lie this far off their faces. More is a misplaced surface.

type FaceFactory = Callable[[int, Points], Face | None]


def assign_faces(model: Model, create_face: FaceFactory) -> Model:
    """Return `model` with a face for each label in its `face_of_triangle`, oriented like the triangles.

    `create_face` takes a label and its triangles' corners, and returns the surface in either orientation.
    The face is free-form if there is no surface, or if the corners are not on it.
    """
    assert model.face_of_triangle is not None
    labels, face_indices, counts = np.unique(model.face_of_triangle, return_inverse=True, return_counts=True)
    groups = np.split(np.argsort(face_indices, kind="stable"), np.cumsum(counts)[:-1])
    faces = tuple(
        _create_oriented_face(model, group, label, create_face)
        for label, group in zip(labels.tolist(), groups, strict=False)
    )
    return replace(model, faces=faces, face_of_triangle=face_indices.astype(np.int32))


def _create_oriented_face(model: Model, triangle_indices: Ints, label: int, create_face: FaceFactory) -> Face:
    points = model.vertices[model.triangles[triangle_indices].ravel()]
    face = create_face(label, points)
    if face is not None and face.kind != FaceKind.FREE_FORM:
        distances, normals = compute_distances_and_normals(face, points)
        if np.abs(distances).max() <= _MAX_RESIDUAL_MM:
            area_vectors = model.normals[triangle_indices] * model.areas[triangle_indices, None]
            if np.vdot(normals, np.repeat(area_vectors, 3, axis=0)) >= 0:
                return face
            if face.kind == FaceKind.PLANE:
                return replace(face, axis=-face.axis)
            return replace(face, concave=not face.concave)
    return Face(FaceKind.FREE_FORM, points[0], model.normals[triangle_indices[0]])
