"""The mesh instances of a CAD file: their size limits, transformation, merging and welding."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from partsight.errors import InputError
from partsight.geometry.arrays import Floats
from partsight.geometry.mesh.face_assignment import assign_faces
from partsight.geometry.mesh.repair import count_boundary_edges, repair_mesh
from partsight.geometry.model import Face, Model
from partsight.geometry.pmi import concatenate_pmi

# Size limits, listed in docs/limits.md. They bound the memory that one CAD file can claim.
MAX_TRIANGLES = 10_000_000
MAX_ASSEMBLY_DEPTH = 50
MAX_INSTANCE_COUNT = 50_000


@dataclass(frozen=True, slots=True, eq=False)
class MeshInstance:
    """One instance of a component. `model` and the translation of `transform` are in millimetres."""

    name: str
    model: Model
    transform: Floats  # (4, 4); a mesh format may also scale or mirror.


def check_nesting[Node: Hashable](children: Mapping[Node, Sequence[Node]], name: str) -> None:
    """Raise `InputError` if the assembly graph `children` of the file `name` is too deep or too large.

    Instances are counted without expanding the graph, since a few lines can describe billions.
    """
    child_nodes = {child for group in children.values() for child in group}
    level = {node: 1 for node in children if node not in child_nodes} or dict.fromkeys(children, 1)
    instance_count = 0
    for _ in range(MAX_ASSEMBLY_DEPTH + 1):
        next_level: dict[Node, int] = {}
        for node, copy_count in level.items():
            for child in children.get(node, ()):
                next_level[child] = next_level.get(child, 0) + copy_count
        if not next_level:
            return
        instance_count += sum(next_level.values())
        if instance_count > MAX_INSTANCE_COUNT:
            raise InputError(
                f"{name} places more than {MAX_INSTANCE_COUNT:,} components; export its parts separately."
            )
        level = next_level
    raise InputError(
        f"{name} nests assemblies more than {MAX_ASSEMBLY_DEPTH} deep; export its parts separately."
    )


def check_triangle_count(count: int, name: str) -> None:
    """Raise `InputError` if the `count` of triangles in the file `name` exceeds `MAX_TRIANGLES`."""
    if count > MAX_TRIANGLES:
        raise InputError(
            f"{name} has {count:,} triangles, past the limit of {MAX_TRIANGLES:,}; export a coarser mesh."
        )


def merge_instances(instances: Sequence[MeshInstance], name: str) -> Model:
    """Return the transformed `instances` of the file `name` as one model, without welding vertices."""
    check_triangle_count(sum(len(instance.model.triangles) for instance in instances), name)
    models = [transform_model(instance.model, instance.transform) for instance in instances]
    if len(models) == 1:
        return models[0]
    vertex_offsets = np.cumsum([0] + [len(model.vertices) for model in models], dtype=np.int32)
    face_offsets = np.cumsum([0] + [len(model.faces) for model in models], dtype=np.int32)
    labels = [
        model.face_of_triangle + offset
        for model, offset in zip(models, face_offsets, strict=False)
        if model.face_of_triangle is not None
    ]
    return Model(
        np.concatenate([model.vertices for model in models]),
        np.concatenate(
            [model.triangles + offset for model, offset in zip(models, vertex_offsets, strict=False)]
        ),
        tuple(face for model in models for face in model.faces),
        np.concatenate(labels) if labels else None,
        models[0].has_own_tolerances,
        concatenate_pmi([model.pmi for model in models], [len(model.triangles) for model in models]),
    )


def weld_open_instances(
    instances: Sequence[MeshInstance], is_assembly: bool, name: str
) -> list[MeshInstance]:
    """Return `instances` with the open ones welded into one, which is oriented as a whole.

    A face alone has no inside, so a bore that is oriented alone becomes a boss. With `is_assembly`,
    the open instances are welded only if that closes most of their boundary; otherwise they are components.
    """
    models = {id(instance.model): instance.model for instance in instances}
    boundary_counts = {key: count_boundary_edges(model.triangles) for key, model in models.items()}
    open_instances = [instance for instance in instances if boundary_counts[id(instance.model)]]
    triangle_count = sum(len(instance.model.triangles) for instance in open_instances)
    if len(open_instances) < 2 or (is_assembly and triangle_count > MAX_TRIANGLES):
        return list(instances)
    unwelded = merge_instances(open_instances, name)
    model = repair_mesh(unwelded.vertices, unwelded.triangles, np.arange(triangle_count))
    if is_assembly and 2 * count_boundary_edges(model.triangles) > count_boundary_edges(unwelded.triangles):
        return list(instances)
    kept_indices, labels, pmi = model.face_of_triangle, unwelded.face_of_triangle, unwelded.pmi
    model = replace(
        model,
        face_of_triangle=None if labels is None else labels[kept_indices],
        has_own_tolerances=unwelded.has_own_tolerances,
        pmi=pmi and replace(pmi, face_key_of_triangle=pmi.face_key_of_triangle[kept_indices]),
    )
    if unwelded.faces:
        model = assign_faces(model, lambda label, _: unwelded.faces[label])
    closed_instances = [instance for instance in instances if not boundary_counts[id(instance.model)]]
    return [MeshInstance(open_instances[0].name, model, np.eye(4)), *closed_instances]


def transform_model(model: Model, transform: Floats) -> Model:
    """Return `model` under the (4, 4) affine `transform`. A reflection also reverses the winding."""
    linear, translation = transform[:3, :3], transform[:3, 3]

    def transform_face(face: Face) -> Face:
        axis = linear @ face.axis
        return replace(face, origin=linear @ face.origin + translation, axis=axis / np.linalg.norm(axis))

    is_reflection = np.linalg.det(linear) < 0
    return replace(
        model,
        vertices=model.vertices @ linear.T + translation,
        triangles=np.ascontiguousarray(model.triangles[:, ::-1]) if is_reflection else model.triangles,
        faces=tuple(map(transform_face, model.faces)),
        pmi=model.pmi and model.pmi.transform(transform),
    )
