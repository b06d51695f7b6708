"""Restoration of the face boundaries that mark a limited area for a tolerance or a datum."""

from dataclasses import replace

import numpy as np

from partsight.geometry.model import FaceKind, Model

# A surface of revolution stays whole, because exporters split it into halves.
_SPLIT_KINDS = (FaceKind.PLANE, FaceKind.FREE_FORM)


def split_annotated_faces(model: Model) -> Model:
    """Return `model` with each face split where its PMI applies to only some of the file's faces in it."""
    if model.pmi is None or model.face_of_triangle is None:
        return model
    annotations = model.pmi.annotations
    features = [
        feature for callout in annotations.callouts if callout.has_limits for feature in callout.features
    ]
    features += [datum.feature for datum in annotations.datums if not datum.targets]
    memberships: dict[int, list[int]] = {}
    for index, feature in enumerate(features):
        for key in feature.face_keys:
            memberships.setdefault(key, []).append(index)
    keys, key_indices = np.unique(model.pmi.face_key_of_triangle, return_inverse=True)
    group_ids: dict[tuple[int, ...], int] = {}
    groups = np.array(
        [group_ids.setdefault(tuple(memberships.get(key, ())), len(group_ids)) for key in keys.tolist()]
    )
    is_split = np.array([face.kind in _SPLIT_KINDS for face in model.faces])[model.face_of_triangle]
    pairs, labels = np.unique(
        model.face_of_triangle.astype(np.int64) << 32 | groups[key_indices] * is_split, return_inverse=True
    )
    if len(pairs) == len(model.faces):
        return model
    order = np.argsort(-np.bincount(labels, model.areas), kind="stable")
    faces = tuple(model.faces[index] for index in (pairs[order] >> 32).tolist())
    return replace(model, faces=faces, face_of_triangle=np.argsort(order)[labels].astype(np.int32))
