"""What each measurement of a characteristic is taken on, and whether the model's geometry allows it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from partsight.geometry.arrays import Floats
from partsight.geometry.model import FaceKind
from partsight.inspection.characteristics.characteristic import Characteristic, DatumReference, FaceSet
from partsight.inspection.characteristics.limits_entries import LOCATION_TYPES, PROFILE_TYPES, RUNOUT_TYPES
from partsight.inspection.features.derived_sizes import MIN_ANGLE_SINE, build_angle
from partsight.inspection.features.elements import (
    AXIS_KINDS,
    Element,
    build_element,
    get_margin_mm,
    is_coaxial,
    split_elements,
)
from partsight.inspection.features.feature_list import list_features
from partsight.inspection.features.nominal import OPPOSITE_COSINE, NominalFeature, NominalModel
from partsight.inspection.result import FeatureKind

# The dimension that each kind of feature has.
DIMENSION_OF_KIND = {
    **dict.fromkeys(("hole", "boss", "arc"), "diameter"),
    **dict.fromkeys(("distance", "step", "pitch"), "distance"),
    **{kind: kind for kind in ("radius", "chamfer", "angle")},
}
DERIVED_KINDS = (*AXIS_KINDS, "width", "sphere", "plane")
ELEMENT_KINDS_OF_TYPE = {
    "position": DERIVED_KINDS,
    "concentricity": (*AXIS_KINDS, "sphere"),
    "symmetry": (*AXIS_KINDS, "width", "sphere"),
    **dict.fromkeys(("perpendicularity", "parallelism", "angularity"), (*AXIS_KINDS, "width", "plane")),
    "flatness": ("plane", "width"),
    "straightness": (*AXIS_KINDS, "plane", "width"),
    "cylindricity": AXIS_KINDS,
}
REVOLVED_FACE_KINDS = (FaceKind.CYLINDER, FaceKind.CONE, FaceKind.TORUS)
ROUNDING = 0.015  # In mm or degrees: a drawing rounds a value to 0.001 inch or 0.01 mm.


class UnsupportedGeometryError(ValueError):
    """A characteristic cannot apply to its faces. The message is a clause about it."""


@dataclass(frozen=True, slots=True, eq=False)
class Subject:
    """The geometry of one measurement: `elements`, or a `size` that the least-squares fits give."""

    faces: FaceSet
    elements: tuple[Element, ...] = ()
    size: NominalFeature | None = None
    model_value: float = 0.0  # Of a dimension, in mm or degrees.
    scale: float = 1.0  # The change of the dimension for each unit of the size.
    direction: Floats | None = None  # Of a distance between two elements, from the first.
    radius_signs: tuple[int, int] = (0, 0)  # How each element's radius adds to that distance.


def find_subjects(nominal: NominalModel, item: Characteristic, sized_faces: set[FaceSet]) -> list[Subject]:
    """Return the subjects of `item`; raise `UnsupportedGeometryError` if it cannot apply.

    Two opposed planes count as one width if `sized_faces` has them, as the faces of a size.
    """
    if item.type in PROFILE_TYPES:
        faces = item.faces or tuple(np.flatnonzero(nominal.areas > 0).tolist())
        return [Subject(faces)]
    if not item.faces:
        raise UnsupportedGeometryError("it applies to no face")
    if item.type in ("offset", "profile"):
        return [Subject((face,)) for face in item.faces]
    if item.zone is None:
        return _find_dimension_subjects(nominal, item)
    is_sized = item.faces in sized_faces and item.type not in ("flatness", "straightness")
    is_width = len(item.features) > 1 or is_sized
    pair_planes = item.type in LOCATION_TYPES or item.modifier is not None or is_width
    elements = split_elements(nominal, item.faces, pair_planes=pair_planes and item.type not in RUNOUT_TYPES)
    for element in elements:
        _validate_element(nominal, item, element)
    if item.zone.is_common and item.type == "cylindricity":
        return [Subject(item.faces, tuple(elements))]
    return [Subject(tuple(sorted(element.faces)), (element,)) for element in elements]


def find_datum_axis(nominal: NominalModel, datums: Sequence[DatumReference]) -> Element | None:
    """Return the first cylinder or cone among the features of `datums`, or a torus as its axis."""
    for face in (face for reference in datums for datum in reference.datums for face in datum.faces):
        if (surface := nominal.model.faces[face]).kind in REVOLVED_FACE_KINDS:
            return Element("cylinder", (face,), surface.origin, surface.axis)
    return None


def _validate_element(nominal: NominalModel, item: Characteristic, element: Element) -> None:
    """Raise `UnsupportedGeometryError` unless the geometric tolerance `item` can apply to `element`."""
    assert item.zone is not None
    face = nominal.model.faces[element.faces[0]]
    if item.type in RUNOUT_TYPES:
        if (axis := find_datum_axis(nominal, item.datums)) is None:
            raise UnsupportedGeometryError("none of its datums has an axis")
        centre = axis.centre if face.kind == FaceKind.PLANE else face.origin
        direction = axis.axis if face.kind == FaceKind.SPHERE else face.axis
        own_axis = Element("cylinder", element.faces, centre, direction)
        if face.kind == FaceKind.FREE_FORM or not is_coaxial(nominal, axis, own_axis):
            raise UnsupportedGeometryError("its surface is not revolved about the datum axis")
    elif item.type == "roundness":
        if face.kind not in (*REVOLVED_FACE_KINDS, FaceKind.SPHERE):
            raise UnsupportedGeometryError(f"a {element.kind} has no roundness")
    elif element.kind not in ELEMENT_KINDS_OF_TYPE[item.type]:
        raise UnsupportedGeometryError(f"a {element.kind} has no {item.type}")
    if item.zone.projected_mm and element.kind not in AXIS_KINDS:
        raise UnsupportedGeometryError("only an axis has a projected zone")
    if item.zone.is_tangent_plane and element.kind != "plane":
        raise UnsupportedGeometryError("only a plane has a tangent plane")
    if item.zone.direction and item.type != "line_profile":
        cosine = abs(element.axis @ item.zone.direction)
        is_generator = item.type == "straightness" and element.kind in AXIS_KINDS
        is_crossing = element.kind in AXIS_KINDS or item.type == "straightness"
        if is_crossing and not is_generator and cosine > -OPPOSITE_COSINE:
            raise UnsupportedGeometryError("its direction is along the feature's axis or normal")


def _find_dimension_subjects(nominal: NominalModel, item: Characteristic) -> list[Subject]:
    """Return a subject for each size of `item`, or for each pair of its features at the stated distance."""
    if len(item.features) == 2:
        sides = [split_elements(nominal, faces, pair_planes=True) for faces in item.features]
        pairs = [pair for pair in product(*sides) if pair[0].faces != pair[1].faces]
        generate = _generate_angles if item.type == "angle" else _generate_distances
        matches = [_match_value(item, list(generate(nominal, *pair))) for pair in pairs]
        if subjects := list(filter(None, matches)):
            return subjects
        raise UnsupportedGeometryError(f"the model has no such {item.type} between its two features")
    subjects = []
    for element in split_elements(nominal, item.faces, pair_planes=item.type == "distance"):
        if not (candidates := list(_generate_sizes(nominal, item.type, element))):
            raise UnsupportedGeometryError(f"a {element.kind} has no {item.type}")
        if (subject := _match_value(item, candidates)) is None:
            raise UnsupportedGeometryError(f"the model has {candidates[0].model_value:.6g} there instead")
        subjects.append(subject)
    return subjects


def _match_value(item: Characteristic, candidates: list[Subject]) -> Subject | None:
    """Return the first of `candidates` whose value in the model agrees with the limits of `item`, if any."""
    limits = item.limits
    low, high = (
        (min(limits.lower, limits.nominal), max(limits.upper, limits.nominal)) if limits else (0.0, np.inf)
    )
    return next((item for item in candidates if low - ROUNDING <= item.model_value <= high + ROUNDING), None)


@lru_cache(maxsize=4)
def _index_sizes(nominal: NominalModel) -> dict[tuple[str, FaceSet], NominalFeature]:
    """Return the features of `nominal` that have a dimension, by its type and their faces."""
    return {
        (DIMENSION_OF_KIND[item.kind], get_measured_faces(item)): item
        for item in list_features(nominal)
        if item.kind in DIMENSION_OF_KIND
    }


def get_measured_faces(feature: NominalFeature) -> FaceSet:
    """Return the sorted faces of `feature`, without those beside a chamfer."""
    return feature.faces[:1] if feature.kind == "chamfer" else tuple(sorted(feature.faces))


def _generate_sizes(nominal: NominalModel, type_name: str, element: Element) -> Iterator[Subject]:
    """Yield each reading of a size of `type_name` on `element`, the usual one first."""
    faces, sizes = tuple(sorted(element.faces)), _index_sizes(nominal)
    face = nominal.model.faces[faces[0]]
    if type_name == "distance" and element.kind == "width":
        yield from _generate_distances(nominal, *(build_element(nominal, (index,)) for index in faces))
    elif type_name == "angle" and element.kind == "cone":
        for scale in (2.0, 1.0):  # The included angle, or that to the axis.
            yield Subject(faces, (element,), None, scale * math.degrees(face.half_angle), scale)
    elif type_name == "chamfer" and (chamfer := sizes.get((type_name, faces))):
        yield Subject(faces, (), chamfer, chamfer.size_mm)
    elif type_name in ("diameter", "radius"):
        scale = 1.0 if type_name == "diameter" else 0.5
        if size := sizes.get(("diameter", faces)):
            yield Subject(faces, (element,), size, scale * size.size_mm, scale)
        elif size := sizes.get(("radius", faces)):
            yield Subject(faces, (), size, 2 * scale * size.size_mm, 2 * scale)
        elif element.kind in ("cylinder", "sphere"):
            yield Subject(faces, (element,), None, scale * element.size_mm, scale)
        elif face.kind == FaceKind.TORUS:
            size = NominalFeature("", "radius", faces, element.centre[None], face.minor_radius)
            yield Subject(faces, (), size, 2 * scale * size.size_mm, 2 * scale)


def _generate_distances(nominal: NominalModel, first: Element, second: Element) -> Iterator[Subject]:
    """Yield each reading of the distance between two elements: between centres first, then to tangents."""
    faces, offset = tuple(sorted(first.faces + second.faces)), second.centre - first.centre
    size, directions = _index_sizes(nominal).get(("distance", faces)), _list_directions(first, second)
    if first.kind == second.kind == "plane":
        if directions and abs(separation := float(offset @ first.axis)) > get_margin_mm(nominal):
            size = size or _build_plane_distance(nominal, first, second, separation)
            elements = tuple(split_elements(nominal, faces, pair_planes=True)) * (size.kind == "distance")
            yield Subject(faces, elements, size, size.size_mm)
        return
    if size:
        yield Subject(faces, (), size, size.size_mm)
    if not {first.kind, second.kind} <= set(DERIVED_KINDS) - {"cone"}:
        return
    choices = [(0,) if element.kind == "plane" else (0, 1, -1) for element in (first, second)]
    for (first_sign, second_sign), direction in product(product(*choices), directions):
        value = abs(offset @ direction) + (first_sign * first.size_mm + second_sign * second.size_mm) / 2
        forward = direction * math.copysign(1.0, offset @ direction)
        yield Subject(faces, (first, second), None, float(value), 1.0, forward, (first_sign, second_sign))


def _list_directions(first: Element, second: Element) -> list[Floats]:
    """Return the unit directions along which two elements have a constant distance."""
    elements, offset = (first, second), second.centre - first.centre
    normals = [element.axis for element in elements if element.kind in ("plane", "width")]
    axes = [element.axis for element in elements if element.kind in AXIS_KINDS]
    if normals:
        candidates = normals[:1]
    elif len(axes) == 2 and abs(axes[0] @ axes[1]) < -OPPOSITE_COSINE:
        candidates = [np.cross(axes[0], axes[1])]
    else:
        candidates = [offset - sum((offset @ axis) * axis for axis in axes[:1]), *np.eye(3)]
    directions = [item / length for item in candidates if (length := np.linalg.norm(item)) > 1e-9]
    return [
        direction
        for direction in directions
        if all(abs(direction @ normal) > -OPPOSITE_COSINE for normal in normals)
        and all(np.linalg.norm(np.cross(direction, axis)) > -OPPOSITE_COSINE for axis in axes)
    ]


def _build_plane_distance(
    nominal: NominalModel, first: Element, second: Element, separation: float
) -> NominalFeature:
    """Return the distance or step between parallel planes; `second` is `separation` above `first`."""
    is_opposed = first.axis @ second.axis < 0
    pair = (first, second) if is_opposed or separation < 0 else (second, first)
    origin = min(pair, key=lambda plane: nominal.areas[plane.faces[0]]).centre
    locations = np.array([origin + ((plane.centre - origin) @ plane.axis) * plane.axis for plane in pair])
    faces, is_internal = pair[0].faces + pair[1].faces, bool(is_opposed and separation > 0)
    kind: FeatureKind = "distance" if is_opposed else "step"
    return NominalFeature("", kind, faces, locations, abs(separation), is_internal=is_internal)


def _generate_angles(nominal: NominalModel, first: Element, second: Element) -> Iterator[Subject]:
    """Yield each reading of the angle between two planes or axes: the angle, then its supplement."""
    faces, kinds = tuple(sorted(first.faces + second.faces)), (first.kind, second.kind)
    if (
        not {*kinds} <= {*AXIS_KINDS, "plane"}
        or np.linalg.norm(np.cross(first.axis, second.axis)) < MIN_ANGLE_SINE
    ):
        return
    size = None
    if kinds == ("plane", "plane"):
        size = _index_sizes(nominal).get(("angle", faces)) or build_angle(nominal, faces)
    angle = math.degrees(math.acos(np.clip(-first.axis @ second.axis, -1, 1)))
    readings = [(angle, 1.0), (180 - angle, -1.0), (360 - angle, -1.0)]
    if kinds.count("plane") == 1:  # A plane is at right angles to its normal.
        acute, sign = abs(angle - 90), math.copysign(1.0, angle - 90)
        readings = [(acute, sign), (180 - acute, -sign)]
    for value, scale in readings:
        yield Subject(faces, (first, second), size, value, scale)
