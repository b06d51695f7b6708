"""Decomposition of a part into geons and connections: holes first, then the solids that contain them."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from partsight.geometry.arrays import Bools, Points
from partsight.geometry.model import FaceKind, Model
from partsight.geometry.point_cloud.sampling import sample_surface
from partsight.geometry.segmentation.cloud_faces import segment_cloud_faces
from partsight.geometry.segmentation.face_recovery import recover_faces
from partsight.geons.decomposition.connections import find_connections
from partsight.geons.decomposition.defeaturing import compute_max_relief_depth, remove_cosmetic_features
from partsight.geons.decomposition.detectors.annular_sectors import detect_annular_sectors
from partsight.geons.decomposition.detectors.bent_tubes import detect_bent_tubes
from partsight.geons.decomposition.detectors.freeform_solids import detect_freeform_solids
from partsight.geons.decomposition.detectors.generalised_cylinders import detect_generalised_cylinders
from partsight.geons.decomposition.detectors.periodic_features import detect_periodic_features
from partsight.geons.decomposition.detectors.planar_hole_detection import add_planar_holes
from partsight.geons.decomposition.detectors.pockets import detect_pockets
from partsight.geons.decomposition.detectors.prisms import detect_prisms
from partsight.geons.decomposition.detectors.revolved_features import detect_revolved_features
from partsight.geons.decomposition.detectors.slots_and_grooves import detect_slots
from partsight.geons.decomposition.face_graph import FaceGraph, build_cloud_face_graph, build_mesh_face_graph
from partsight.geons.decomposition.geon_candidate import GeonCandidate
from partsight.geons.decomposition.split_feature_merging import merge_split_features
from partsight.geons.decomposition.transition_faces import attach_transition_faces, map_faces_to_geons
from partsight.geons.geon import Decomposition, Geon, Triple

MIN_POINT_COUNT = 30  # Fewer points do not define a shape.
NOISY_MESH_FRACTION = 0.5  # Of the area: a mesh that is mostly free-form may be a meshed scan.
NOISY_MESH_SAMPLE_COUNT = 12_000  # Enough for a point spacing of about 1% of the part size.
# Fractions of the area: the smallest plane that is no mere facet, and the planar area that segmenting a mesh
# as a scan must add, so that a true free-form part keeps its mesh.
LARGE_PLANE_FRACTION, MIN_PLANAR_GAIN = 0.02, 0.2
MAX_GEON_COUNT = 200  # Bounds the record of a perforated sheet; its smallest holes are dropped.


def decompose_model(model: Model) -> Decomposition:
    """Return the geons and connections of `model`, recovering its faces first if it has none."""
    short, middle, long = model.extent_mm.tolist()
    graph = build_face_graph(model if model.faces else recover_faces(model))
    return _build_decomposition(graph, detect_geons(graph), (short, middle, long))


def decompose_cloud(points: Points, normals: Points) -> Decomposition:
    """Return the geons of one scanned part from (n, 3) uniform `points` in mm and outward `normals`.

    For a single view, unobservable sizes are NaN and connection counts are None.
    """
    if (graph := build_scan_face_graph(points, normals)) is None:
        return Decomposition(())
    decomposition = _build_decomposition(graph, detect_geons(graph), None)
    if graph.is_full_view:
        return decomposition
    return replace(
        decomposition,
        geons=tuple(_drop_unobservable_values(geon, graph.spacing_mm) for geon in decomposition.geons),
    )


def build_scan_face_graph(points: Points, normals: Points) -> FaceGraph | None:
    """Build the face graph of (n, 3) `points` and `normals`, or return None if they define no shape."""
    if len(points) < MIN_POINT_COUNT or not np.ptp(points, axis=0).any():
        return None
    return build_cloud_face_graph(segment_cloud_faces(points, normals))


def _drop_unobservable_values(geon: Geon, spacing_mm: float) -> Geon:
    """Return `geon` without hole depth, connection count and sizes up to `spacing_mm`, for a single view."""
    length, width, thickness = (side if side > spacing_mm else math.nan for side in geon.size_mm)
    length = math.nan if geon.material == "hole" else length
    return replace(geon, size_mm=(length, width, thickness), connection_count=None)


def build_face_graph(model: Model) -> FaceGraph:
    """Build the face graph of `model` from its faces or, if it is a noisy mesh, from surface samples."""
    mesh_graph = build_mesh_face_graph(model)
    if (
        mesh_graph.areas @ (mesh_graph.kinds == FaceKind.FREE_FORM)
        < NOISY_MESH_FRACTION * mesh_graph.areas.sum()
    ):
        return mesh_graph
    samples = sample_surface(model, NOISY_MESH_SAMPLE_COUNT, np.random.default_rng(0))
    cloud_graph = build_cloud_face_graph(
        segment_cloud_faces(samples.points, model.normals[samples.triangles])
    )
    return (
        cloud_graph
        if _compute_planar_fraction(cloud_graph) > _compute_planar_fraction(mesh_graph) + MIN_PLANAR_GAIN
        else mesh_graph
    )


def _compute_planar_fraction(graph: FaceGraph) -> float:
    """Return the fraction of the area of `graph` that lies on large planes."""
    area_fractions = graph.areas / graph.areas.sum()
    return float(area_fractions @ ((graph.kinds == FaceKind.PLANE) & (area_fractions > LARGE_PLANE_FRACTION)))


def detect_geons(graph: FaceGraph) -> list[GeonCandidate]:
    """Run the detectors on `graph`, most specific first; return solids, then holes, each largest first."""
    features: list[GeonCandidate] = []
    for detect in (
        detect_bent_tubes,
        detect_periodic_features,
        detect_generalised_cylinders,
        detect_pockets,
        detect_revolved_features,
    ):
        features += detect(graph, _find_unassigned_faces(graph, features))
    completed = attach_transition_faces(graph, features)
    holes = [candidate for candidate in completed if candidate.is_hole]
    sectors, on_sectors = detect_annular_sectors(graph, _find_unassigned_faces(graph, completed))
    slots = detect_slots(
        graph, _find_unassigned_faces(graph, features + holes + sectors), _estimate_volume_mm3(graph)
    )
    body_faces = _find_unassigned_faces(graph, holes + slots)

    retained = add_planar_holes(
        graph, merge_split_features(graph, remove_cosmetic_features(graph, completed) + slots + sectors)
    )
    solids = [candidate for candidate in retained if not candidate.is_hole]
    prisms, covered = detect_prisms(graph, body_faces, on_sectors | _find_covered_samples(graph, solids))
    freeform_solids = detect_freeform_solids(
        graph, body_faces[graph.samples.faces] & ~covered, required=not solids + prisms
    )
    return sorted(
        retained + prisms + freeform_solids,
        key=lambda candidate: (candidate.is_hole, -candidate.box_volume_mm3),
    )[:MAX_GEON_COUNT]


def _find_unassigned_faces(graph: FaceGraph, candidates: list[GeonCandidate]) -> Bools:
    """Return a mask of the faces that belong to none of `candidates`."""
    return map_faces_to_geons(graph, candidates) < 0


def _estimate_volume_mm3(graph: FaceGraph) -> float:
    """Estimate the part's volume by the divergence theorem, doubling it for a single view."""
    visible_volume = (
        graph.areas @ graph.compute_depths_behind(np.arange(len(graph.faces)), graph.samples.centre) / 3
    )
    return abs(float(visible_volume)) * (1 if graph.is_full_view else 2)


def _find_covered_samples(graph: FaceGraph, solids: list[GeonCandidate]) -> Bools:
    """Return a mask of the samples on the faces of revolved `solids`, inside them or in their end relief."""
    covered = map_faces_to_geons(graph, solids)[graph.samples.faces] >= 0
    for box in (candidate.box for candidate in solids if not candidate.curved_size_mm):
        along, *across = box.basis @ (graph.samples.points - box.centre).T
        length, diameter, _ = box.sides + 2 * graph.margin_mm
        covered |= (np.abs(along) <= length / 2 + compute_max_relief_depth(graph)) & (
            np.hypot(*across) <= diameter / 2
        )
    return np.asarray(covered)


def _build_decomposition(
    graph: FaceGraph, candidates: list[GeonCandidate], extent_mm: Triple | None
) -> Decomposition:
    """Connect `candidates` and return them as geons with connection counts."""
    connections = find_connections(graph, candidates)
    counts = Counter(index for connection in connections for index in (connection.a, connection.b))
    geons = (
        replace(candidate.geon, connection_count=counts[index]) for index, candidate in enumerate(candidates)
    )
    return Decomposition(tuple(geons), tuple(connections), extent_mm)
