"""Location of a STEP file's features and datum targets on the canonical faces of its model."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from partsight.geometry.arrays import Floats, Ints, Points
from partsight.geometry.mesh.face_adjacency import group_indices_by_label
from partsight.geometry.model import FaceKind
from partsight.geometry.pmi import INSTANCE_SHIFT, Pmi, PmiDatum, PmiFeature, PmiTarget, ReferenceGeometry
from partsight.geometry.point_cloud.sampling import compute_principal_axes
from partsight.inspection.characteristics.characteristic import Datum, DatumTarget, FaceSet, Vector
from partsight.inspection.features.nominal import NominalModel

# A point this close lies on a face. Two tessellations of one surface differ by up to twice the chord error.
MAX_SURFACE_DISTANCE_MM = 0.1
_MAX_VERTEX_DISTANCE_MM = 0.01  # A point this close to a vertex lies on every face that has the vertex.
_MIN_PLANE_POINT_COUNT = 3
_EDGE_CLEARANCE_MM = 0.5  # A point this far from an edge is nearest to one face only.
_MAX_THREAD_RATIO = 1.4  # Of a thread's major diameter to its hole's; coarse M2 has 1.28.
_MIN_COVERED_FRACTION = 0.9  # Of a face's area or length, for a callout to apply to the whole face.


class UnevaluableError(ValueError):
    """A callout cannot be evaluated. The message is the reason, as a clause."""


@dataclass(frozen=True, slots=True)
class LocatedFeature:
    faces: FaceSet = ()
    curve_faces: tuple[FaceSet, ...] = ()  # For each point, edge or curve, the faces that all of it lies on.
    direction: Vector | None = None  # Of its curve, if that is one straight line.
    is_one_surface: bool = False  # Its `faces` are the limited areas of one face.


class FeatureLocator:
    """Maps the features in `pmi` to the faces of `nominal`."""

    def __init__(self, nominal: NominalModel, pmi: Pmi) -> None:
        self._nominal = nominal
        keys, labels = np.unique(pmi.face_key_of_triangle, return_inverse=True)
        self._triangles_by_key = dict(
            zip(keys.tolist(), group_indices_by_label(labels, len(keys)), strict=True)
        )
        self.locate_datum = cache(self._locate_datum)

    def locate_feature(self, feature: PmiFeature, *, may_be_thread: bool = False) -> LocatedFeature:
        """Return the faces of `feature`; raise `UnevaluableError` if any of it is not on the model.

        With `may_be_thread`, the curves that draw a thread stand for its hole.
        """
        nominal = self._nominal
        if missing := [key for key in feature.face_keys if key not in self._triangles_by_key]:
            raise UnevaluableError(f"face #{missing[0] % (1 << INSTANCE_SHIFT)} was not found in the model")
        triangles = self._find_triangles(feature)
        labels = nominal.face_of_triangle[triangles]
        areas = np.bincount(labels, nominal.model.areas[triangles], nominal.face_count).astype(float)
        points = [nominal.model.vertices[nominal.model.triangles[triangles].ravel()]]
        point_faces = [np.repeat(labels, 3)]
        for surface in (reference for reference in feature.references if reference.area_mm2):
            points.append(np.array(surface.points))
            point_faces.append(self._find_closest_faces(points[-1], "a surface that it refers to"))
            np.add.at(areas, point_faces[-1], surface.area_mm2 / len(surface.points))
        all_points, all_faces = np.concatenate(points), np.concatenate(point_faces)
        faces = tuple(np.unique(all_faces).tolist())
        if faces:
            if not all(
                self._is_whole_face(face, areas[face], all_points[all_faces == face]) for face in faces
            ):
                raise UnevaluableError("it applies to a limited area of a face")
            surfaces = {
                (*nominal.model.faces[face].origin, *nominal.model.faces[face].axis) for face in faces
            }
            return LocatedFeature(faces, is_one_surface=len(faces) > len(surfaces) == 1)
        if not feature.references:
            raise UnevaluableError("it is attached to no face")
        curve_faces = tuple(
            (may_be_thread and self._find_tapped_holes(np.reshape(curve.points, (-1, 3))))
            or self._find_curve_faces(curve)
            for curve in feature.references
        )
        is_single = len(feature.references) == 1
        return LocatedFeature((), curve_faces, _find_direction(feature.references[0]) if is_single else None)

    def _find_triangles(self, feature: PmiFeature) -> Ints:
        """Return the sorted triangles of those faces of `feature` that the model has."""
        groups = [self._triangles_by_key[key] for key in self._triangles_by_key.keys() & feature.face_keys]
        return np.sort(np.concatenate([np.zeros(0, int), *groups]))

    def _locate_datum(self, datum: PmiDatum) -> Datum:
        """Return the faces and targets of `datum`; raise `UnevaluableError` if it is not on the model."""
        try:
            targets = [region for target in datum.targets for region in self._locate_target(target)]
            if targets:
                faces = {self._find_target_face(target) for target in targets}
                return Datum(datum.label, tuple(sorted(faces)), tuple(targets))
            located = self.locate_feature(datum.feature)
            if not located.faces:
                raise UnevaluableError("it is an edge or a curve")
        except UnevaluableError as error:
            raise UnevaluableError(f"datum {datum.label} cannot be located: {error}") from None
        return Datum(datum.label, located.faces)

    def _find_target_face(self, target: DatumTarget) -> int:
        """Return the face under `target`. The centre of an area may lie over a hole in that face."""
        location = np.array([target.location_mm])
        closest = self._nominal.surface.find_closest_points(location)
        if closest.distances[0] > max(MAX_SURFACE_DISTANCE_MM, target.diameter_mm / 2, target.width_mm / 2):
            raise UnevaluableError(f"a target lies {closest.distances[0]:.3g} mm off the model")
        face = int(self._nominal.face_of_triangle[closest.triangles[0]])
        if closest.distances[0] <= MAX_SURFACE_DISTANCE_MM:
            return face
        # The closest point is on the hole's edge, which the plane that contains the centre shares.
        probe = closest.points + _EDGE_CLEARANCE_MM * (closest.points - location) / closest.distances[0]
        return int(self._find_closest_faces(probe, "a target")[0])

    def _is_whole_face(self, face: int, area_mm2: float, points: Points) -> bool:
        """Return whether a region of `area_mm2` with the extent of `points` stands for all of `face`."""
        surface = self._nominal.model.faces[face]
        if area_mm2 >= _MIN_COVERED_FRACTION * self._nominal.areas[face] or surface.kind == FaceKind.SPHERE:
            return True
        # Exporters split a surface of revolution into halves, and may attach a callout to only one.
        if surface.kind not in (FaceKind.CYLINDER, FaceKind.CONE, FaceKind.TORUS):
            return False
        length_mm = np.ptp(self._nominal.get_vertices(face) @ surface.axis)
        return bool(np.ptp(points @ surface.axis) >= _MIN_COVERED_FRACTION * length_mm)

    def _find_closest_faces(self, points: Points, description: str) -> Ints:
        closest = self._nominal.surface.find_closest_points(points)
        if closest.distances.max(initial=0.0) > MAX_SURFACE_DISTANCE_MM:
            raise UnevaluableError(f"{description} lies {closest.distances.max():.3g} mm off the model")
        return self._nominal.face_of_triangle[closest.triangles]

    def _find_curve_faces(self, curve: ReferenceGeometry) -> FaceSet:
        """Return the faces on which every point of `curve` lies."""
        if not curve.points:
            raise UnevaluableError("it refers to geometry of a type that is not read")
        model, points = self._nominal.model, np.array(curve.points)
        face_sets = []
        for point, face in zip(points, self._find_closest_faces(points, "its curve").tolist(), strict=True):
            is_near = np.abs(model.vertices - point).max(axis=1) <= _MAX_VERTEX_DISTANCE_MM
            face_sets.append(
                {face, *self._nominal.face_of_triangle[is_near[model.triangles].any(axis=1)].tolist()}
            )
        return tuple(sorted(set.intersection(*face_sets)))

    def _find_tapped_holes(self, points: Points) -> FaceSet:
        """Return the holes of which `points` draw the thread, on a coaxial cylinder of its major diameter."""
        holes = []
        for hole in (item for item in self._nominal.face_features if len(points) > 1 and item.kind == "hole"):
            axis, offsets = self._nominal.model.faces[hole.faces[0]].axis, points - hole.locations[0]
            radii = np.linalg.norm(offsets - np.outer(offsets @ axis, axis), axis=1)
            if (
                np.ptp(radii) <= _MAX_VERTEX_DISTANCE_MM
                and hole.size_mm - _MAX_VERTEX_DISTANCE_MM <= 2 * radii[0] <= _MAX_THREAD_RATIO * hole.size_mm
                and np.abs(offsets @ axis).max() <= hole.half_length_mm + radii[0]
            ):
                holes.append(hole.faces[0])
        return tuple(holes)

    def _locate_target(self, target: PmiTarget) -> list[DatumTarget]:
        """Return the regions of `target`: one, or a point for each sample of a curved line."""
        curves = [item for item in target.feature.references if item.points and not item.area_mm2]
        if curves and target.shape not in ("circle", "rectangle", "area"):
            # Geometry is preferred to sizes, whose units some exporters mislabel.
            points = np.unique(np.concatenate([curve.points for curve in curves]), axis=0)
            direction = _find_direction(ReferenceGeometry(tuple(map(tuple, points.tolist(), strict=True))))
            if direction is None:
                return [DatumTarget(_convert_vector(point)) for point in points]
            middle = (points.min(axis=0) + points.max(axis=0)) / 2
            length_mm = float(np.ptp(points @ direction))
            return [DatumTarget(_convert_vector(middle), length_mm=length_mm, direction=direction)]
        if target.placement is not None:
            return self._locate_placed_target(target, np.array(target.placement.points))
        return [self._locate_area_target(target.feature)]

    def _locate_placed_target(self, target: PmiTarget, placement: Points) -> list[DatumTarget]:
        origin, (x_axis, z_axis) = placement[0], placement[1:] - placement[0]
        match target.shape:
            case "point":
                return [DatumTarget(_convert_vector(origin))]
            case "circle":
                return [DatumTarget(_convert_vector(origin), diameter_mm=target.diameter_mm)]
            case "rectangle":
                sizes = target.length_mm, target.width_mm
                return [DatumTarget(_convert_vector(origin), 0.0, *sizes, _convert_vector(x_axis))]
            case "line":  # It starts at the origin, but exporters differ in which axis it follows.
                ends = origin + target.length_mm * np.array([z_axis, x_axis])
                end = ends[
                    np.argmin(
                        self._nominal.surface.find_closest_points(ends).distances > MAX_SURFACE_DISTANCE_MM
                    )
                ]
                self._find_closest_faces(np.array([origin, end]), "a target")
                direction = _convert_vector((end - origin) / (target.length_mm or 1.0))
                return [
                    DatumTarget(_convert_vector((origin + end) / 2), 0.0, target.length_mm, 0.0, direction)
                ]
        raise UnevaluableError(f"it has a target of the shape {target.shape!r}")

    def _find_tangent_line(self, points: Points) -> DatumTarget | None:
        """Return the line along which a plane, such as a V-block's side, touches a convex cylinder.

        Return None unless the (n, 3) `points` lie on such a plane, on both sides of the line.
        """
        if len(points) < _MIN_PLANE_POINT_COUNT:
            return None
        nominal, closest = self._nominal, self._nominal.surface.find_closest_points(points)
        index = int(nominal.face_of_triangle[closest.triangles[closest.distances.argmin()]])
        face, normal = nominal.model.faces[index], compute_principal_axes(points)[2]
        if (
            face.kind != FaceKind.CYLINDER
            or face.concave
            or closest.distances.max() <= MAX_SURFACE_DISTANCE_MM
        ):
            return None
        normal = normal - (normal @ face.axis) * face.axis
        normal *= np.sign((points[0] - face.origin) @ normal) / max(float(np.linalg.norm(normal)), 1e-30)
        heights, along, across = (
            np.array([normal, face.axis, np.cross(normal, face.axis)]) @ (points - face.origin).T
        )
        extent = (nominal.get_vertices(index) - face.origin) @ face.axis
        low, high = max(along.min(), extent.min()), min(along.max(), extent.max())
        is_tangent = np.abs(heights - face.radius).max() <= MAX_SURFACE_DISTANCE_MM
        if not (is_tangent and across.min() < 0 < across.max() and low < high):
            return None
        middle = face.origin + face.radius * normal + (low + high) / 2 * face.axis
        return DatumTarget(
            _convert_vector(middle), length_mm=float(high - low), direction=_convert_vector(face.axis)
        )

    def _locate_area_target(self, feature: PmiFeature) -> DatumTarget:
        """Return the rectangle around a target that is given as faces, or the line that it touches."""
        if (
            len(feature.references) == 1
            and not feature.face_keys
            and (line := self._find_tangent_line(np.reshape(feature.references[0].points, (-1, 3))))
        ):
            return line
        for surface in feature.references:
            self._find_closest_faces(np.reshape(surface.points, (-1, 3)), "a target")
        model = self._nominal.model
        corners = model.vertices[model.triangles[self._find_triangles(feature)].ravel()]
        points = np.concatenate([corners, *(np.reshape(item.points, (-1, 3)) for item in feature.references)])
        if not len(points) or not set(feature.face_keys) <= self._triangles_by_key.keys():
            raise UnevaluableError("a target has no geometry")
        points = np.unique(points, axis=0)
        axes = compute_principal_axes(points)
        low, high = (points @ axes.T).min(axis=0), (points @ axes.T).max(axis=0)
        location = self._nominal.surface.find_closest_points(((low + high) / 2 @ axes)[None]).points[0]
        length_mm, width_mm, _ = (high - low).tolist()
        return DatumTarget(_convert_vector(location), 0.0, length_mm, width_mm, _convert_vector(axes[0]))


def _find_direction(curve: ReferenceGeometry) -> Vector | None:
    """Return the unit direction of `curve` if it is a straight line."""
    points = np.array(curve.points)
    if len(points) < 2:
        return None
    axes = compute_principal_axes(points)
    length_mm, width_mm, _ = np.ptp(points @ axes.T, axis=0)
    return _convert_vector(axes[0]) if width_mm <= _MAX_VERTEX_DISTANCE_MM < length_mm else None


def _convert_vector(values: Floats) -> Vector:
    return tuple(values.tolist())
