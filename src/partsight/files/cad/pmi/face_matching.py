"""Matching of a mesh's faces to STEP face entities, since the CAD kernel reports only an index for each.

A tessellation contains every topological vertex. Two faces match if they lie on the same surface and have the
same vertices. File order decides only between faces that agree in both, such as the halves of a cylinder.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from partsight.files.cad.pmi.topology import Body, StepFace
from partsight.geometry.arrays import Ints
from partsight.geometry.mesh.face_adjacency import sort_by_label
from partsight.geometry.model import Face, FaceKind, Model
from partsight.geometry.point_cloud.kd_tree import KdTree

_MAX_DISTANCE_MM = 0.01  # For vertices and radii. The kernel moves a vertex by about its tolerance.
_FLOAT32_ERROR = 1e-6  # Of the largest coordinate: the kernel's output is in single precision.
_MIN_AXIS_COSINE = np.cos(np.radians(0.01))
_MIN_JACCARD_INDEX = 0.5  # Of two vertex sets. Healing may drop a short edge or split a face.
_MIN_MATCHED_FRACTION = 0.8  # Of a body's faces, for the body to be in the mesh. Some fail to tessellate.


def match_faces(model: Model, bodies: Sequence[Body]) -> Ints:
    """Return the entity number in `bodies` of each of `model.faces`, or 0 for a face with no match."""
    assert model.face_of_triangle is not None
    numbers = np.zeros(len(model.faces), np.int64)
    tree = KdTree(model.vertices)
    max_distance_mm = _MAX_DISTANCE_MM + _FLOAT32_ERROR * float(np.abs(model.vertices).max())
    corner_vertices, corner_faces = model.triangles.ravel(), np.repeat(model.face_of_triangle, 3)
    corner_order, bounds = sort_by_label(corner_vertices, len(model.vertices))
    for body in sorted(bodies, key=lambda body: (body.is_sheet, -len(body.faces))):
        points, indices = np.unique(
            np.concatenate([face.vertices for face in body.faces]), axis=0, return_inverse=True
        )
        faces_by_point: list[set[int]] = [set() for _ in points]
        for point, vertex in zip(*tree.find_within(points, max_distance_mm), strict=True):
            faces = corner_faces[corner_order[bounds[vertex] : bounds[vertex + 1]]]
            faces_by_point[point].update(faces[numbers[faces] == 0].tolist())
        offsets = np.cumsum([len(face.vertices) for face in body.faces])[:-1]
        point_sets = [set(group.tolist()) for group in np.split(indices.ravel(), offsets)]
        matches = _match_body(model.faces, body, point_sets, faces_by_point)
        if len(set(matches.values())) >= _MIN_MATCHED_FRACTION * len(body.faces):
            numbers[list(matches)] = list(matches.values())
    return numbers


def _match_body(
    faces: Sequence[Face], body: Body, point_sets: list[set[int]], faces_by_point: list[set[int]]
) -> dict[int, int]:
    """Return entity numbers by index in `faces`.

    `point_sets` holds the vertices of each face of `body`, and `faces_by_point` the `faces` at each one.
    """
    point_counts = Counter(face for point_faces in faces_by_point for face in point_faces)
    candidates = []
    for step_index, (step_face, points) in enumerate(zip(body.faces, point_sets, strict=True)):
        for index, count in Counter(face for point in points for face in faces_by_point[point]).items():
            if _is_same_surface(faces[index], step_face):
                jaccard_index = count / (len(points) + point_counts[index] - count)
                candidates.append((-jaccard_index, step_index, index, count == point_counts[index]))
    candidates.sort()
    matches: dict[int, int] = {}
    matched_step_indices = set()
    for score, step_index, index, _ in candidates:
        if -score >= _MIN_JACCARD_INDEX and index not in matches and step_index not in matched_step_indices:
            matches[index] = body.faces[step_index].number
            matched_step_indices.add(step_index)
    if len(body.faces) == 1:  # Without neighbours, any face at one of its vertices would be a subset.
        return matches
    # A face that the kernel split has several mesh faces, each with a subset of its vertices.
    supersets: dict[int, list[int]] = {}
    for _, step_index, index, is_subset in candidates:
        if is_subset and index not in matches and faces[index].kind == body.faces[step_index].kind:
            supersets.setdefault(index, []).append(body.faces[step_index].number)
    return matches | {index: owners[0] for index, owners in supersets.items() if len(owners) == 1}


def _is_same_surface(face: Face, step_face: StepFace) -> bool:
    """Return whether `face` can lie on the surface of `step_face`, given that they share a vertex."""
    if FaceKind.FREE_FORM in (face.kind, step_face.kind):
        return True
    return (
        face.kind == step_face.kind
        and (step_face.axis is None or abs(float(face.axis @ step_face.axis)) >= _MIN_AXIS_COSINE)
        and (step_face.radius is None or abs(face.radius - step_face.radius) <= _MAX_DISTANCE_MM)
    )
