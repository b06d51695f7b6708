"""The script and JSON scenes of the 3D viewer in the report and the station page."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from partsight.geometry.arrays import Floats, Ints, Points
from partsight.geometry.mesh.face_adjacency import find_shared_edges, group_indices_by_label
from partsight.geometry.model import Model
from partsight.geometry.point_cloud.sampling import sample_indices, sample_strata
from partsight.inspection.result import DeviationMap, FeatureKind, Inspection
from partsight.inspection.verdict import select_failed_features
from partsight.reports.callouts import SYMBOL_PATHS
from partsight.reports.colour_scale import COLOUR_STOPS, map_deviations_to_colours

MAX_POINT_COUNT = 150_000  # Keeps a report under 5 MB. Out-of-tolerance points are sampled separately.
DRAWN_EDGE_COSINE = np.cos(np.radians(30))  # Edges with a larger dihedral angle are drawn as lines.
DEFAULT_VIEW_DIRECTION = np.array([0.5, -0.65, 0.55])  # The default direction from the model to the camera.
INT16_MAX = 32767
PLAN_COLOUR = (120, 165, 230)  # A blue, since green and red would suggest a verdict.


class Balloon(TypedDict):
    """A balloon number or a datum letter, as the viewer draws it at a feature."""

    text: str
    status: str  # A measurement's status, `planned` or `datum`.
    isStated: bool  # False for a general tolerance, which is drawn only while its feature is selected.


@cache
def read_asset(name: str) -> str:
    """Return the text of the file `name` in this package's `assets` directory."""
    return files(__package__).joinpath("assets", name).read_text(encoding="utf-8")


def build_viewer_script() -> str:
    """Return one classic script that defines `partsight.createViewer(element, scene, {onPick})`.

    It also defines `partsight.symbolPaths`, which is `SYMBOL_PATHS`.
    """
    return "\n".join(
        [
            f"/*\n{read_asset('three.LICENSE')}*/",
            read_asset("three.min.js"),
            f"window.partsight = {{ symbolPaths: {json.dumps(SYMBOL_PATHS)} }};",
            read_asset("balloons.js"),
            read_asset("viewer.js"),
        ]
    )


def build_model_scene(model: Model) -> dict[str, Any]:
    """Return the scene of `model` alone.

    Arrays are base64; positions are 16-bit fractions of `radius` about `centre`.
    """
    edges = find_shared_edges(model.triangles)
    is_sharp = np.vecdot(model.normals[edges.first], model.normals[edges.second]) < DRAWN_EDGE_COSINE
    faces = np.zeros(len(model.triangles)) if model.face_of_triangle is None else model.face_of_triangle
    centre, radius = _compute_bounding_sphere(model)
    return {
        "centre": centre.tolist(),
        "radius": radius,
        "towards": DEFAULT_VIEW_DIRECTION.tolist(),
        "vertices": _encode_positions(model.vertices, model),
        "triangles": encode_array(model.triangles, "<u4"),
        "triangleFaces": encode_array(faces, "<u4"),
        "edges": encode_array(np.column_stack([edges.start, edges.end])[is_sharp], "<u4"),
        "features": [],
    }


def build_plan_scene(model: Model) -> dict[str, Any]:
    """Return the scene of `model` in a colour against which the unselected faces look pale."""
    colours = np.tile(PLAN_COLOUR, len(model.triangles))
    return build_model_scene(model) | {"triangleColours": encode_array(colours, "u1")}


def build_inspection_scene(
    inspection: Inspection, feature_records: Sequence[Mapping[str, Any]] = ()
) -> dict[str, Any] | None:
    """Return the scene of the model with its coloured scan points, or None if nothing was measured.

    `feature_records` are the JSON of the features of a stored `inspection`, which has no measurements.
    """
    deviation_map = inspection.deviation_map
    if deviation_map is None:
        return None
    indices = select_drawn_points(deviation_map)
    deviations, normals = deviation_map.deviations_mm[indices], deviation_map.normals[indices]
    # Points in a dent would be hidden by the model, so they are drawn on its surface.
    locations = deviation_map.points[indices] - normals * np.minimum(deviations, 0.0)[:, None]
    markers = build_feature_markers(
        deviation_map.model,
        [(item.kind, item.faces, np.array(item.centre_mm)) for item in inspection.features],
    )
    records = feature_records or [feature.as_dict() for feature in inspection.features]
    features = [
        marker | {"name": record["name"], "status": record["status"], "balloons": _list_balloons(record)}
        for marker, record in zip(markers, records, strict=True)
    ]
    failed_indices = [
        inspection.features.index(feature) for feature in select_failed_features(inspection.features)
    ]
    return build_model_scene(deviation_map.model) | {
        "faults": failed_indices,
        "towards": features[failed_indices[0]]["towards"]
        if failed_indices
        else _tilt_view_direction(4 * normals.mean(axis=0) + DEFAULT_VIEW_DIRECTION),
        "features": features,
        "tolerance": deviation_map.tolerance_mm,
        "spacing": deviation_map.spacing_mm * float(np.sqrt(len(deviation_map.points) / len(indices))),
        "stops": COLOUR_STOPS,
        "points": _encode_positions(locations, deviation_map.model),
        "normals": encode_array(np.rint(127 * normals), "i1"),
        "colours": encode_array(map_deviations_to_colours(deviations, deviation_map.tolerance_mm), "u1"),
        "deviations": encode_array(deviations, "<f4"),
        "pointFaces": encode_array(deviation_map.faces[indices], "<u4"),
    }


def select_drawn_points(deviation_map: DeviationMap) -> Ints:
    """Return the indices of a sample of all points, a sample of those out of tolerance, and the extremes."""
    magnitudes = np.abs(deviation_map.deviations_mm)
    out_of_tolerance = np.flatnonzero(magnitudes > deviation_map.tolerance_mm)
    extremes = np.array([deviation_map.deviations_mm.argmin(), deviation_map.deviations_mm.argmax()])
    index_sets = [
        sample_strata(len(magnitudes), MAX_POINT_COUNT),
        out_of_tolerance[sample_indices(len(out_of_tolerance), MAX_POINT_COUNT // 5)],
        extremes,
    ]
    is_drawn = np.zeros(len(magnitudes), bool)
    is_drawn[np.concatenate(index_sets)] = True
    return np.flatnonzero(is_drawn)


def build_feature_markers(
    model: Model, features: Iterable[tuple[FeatureKind, tuple[int, ...], Floats]]
) -> list[dict[str, Any]]:
    """Return the label position and view direction of each (kind, faces, centre in mm) in `features`."""
    assert model.face_of_triangle is not None
    triangles_by_face = group_indices_by_label(model.face_of_triangle, len(model.faces))
    markers = []
    for kind, faces, centre in features:
        axis = model.faces[faces[0]].axis if faces else DEFAULT_VIEW_DIRECTION
        view_direction = axis * np.copysign(1.0, axis @ DEFAULT_VIEW_DIRECTION)
        if faces and kind in ("plane", "surface", "patch", "radius", "chamfer", "group"):
            triangles = triangles_by_face[faces[0]]
            centroids = model.vertices[model.triangles[triangles]].mean(axis=1)
            # A face's centroid may lie in a hole, so use a large triangle near it.
            costs = np.linalg.norm(centroids - centre, axis=1) / (model.areas[triangles] + 1e-12) ** 0.25
            view_direction = model.normals[triangles[costs.argmin()]]
            centre = centre if kind == "patch" else centroids[costs.argmin()]
        markers.append(
            {
                "centre": [round(value, 3) for value in centre.tolist()],
                "faces": () if kind == "patch" else tuple(map(int, faces)),
                "towards": _tilt_view_direction(view_direction),
            }
        )
    return markers


def _list_balloons(feature_record: Mapping[str, Any]) -> list[Balloon]:
    """Return a balloon for each numbered measurement in the JSON of a feature."""
    return [
        Balloon(text=str(item["number"]), status=item["status"], isStated=item["source"] != "general")
        for item in feature_record["measurements"]
        if item.get("number")
    ]


def _tilt_view_direction(direction: Floats) -> list[float]:
    """Return `direction` tilted towards the default view, so that a hole shows its wall and a plane its
    edges.
    """
    direction = direction / max(float(np.linalg.norm(direction)), 1e-9)
    tilted = direction + 0.8 * (DEFAULT_VIEW_DIRECTION - direction * (direction @ DEFAULT_VIEW_DIRECTION))
    return [round(value, 3) for value in tilted.tolist()]


def _compute_bounding_sphere(model: Model) -> tuple[Floats, float]:
    """Return the centre and radius in mm of a sphere twice the size of `model`, to hold excess material."""
    centre = (model.vertices.min(axis=0) + model.vertices.max(axis=0)) / 2
    return centre, 2 * float(np.linalg.norm(model.vertices - centre, axis=1).max())


def _encode_positions(points: Points, model: Model) -> str:
    """Return (n, 3) `points` as base64 16-bit fractions of the bounding sphere of `model`."""
    centre, radius = _compute_bounding_sphere(model)
    return encode_array(np.rint(INT16_MAX * ((points - centre) / radius).clip(-1, 1)), "<i2")


def encode_array(values: NDArray[Any], dtype: str) -> str:
    """Return `values`, converted to `dtype`, as base64."""
    return base64.b64encode(values.astype(dtype).tobytes()).decode()
