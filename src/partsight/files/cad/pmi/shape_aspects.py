"""Resolution of shape aspects to geometry, and of datums to their features and targets."""

from collections.abc import Iterable

import numpy as np

from partsight.files.cad.pmi.curves import read_placement, sample_curves
from partsight.files.cad.pmi.measures import get_item_name, is_measure, read_measure, read_mm_per_unit
from partsight.files.cad.pmi.step_file import Entity, Reference, StepError, StepFile
from partsight.files.cad.pmi.topology import FACE_TYPES, SHELL_OWNER_TYPES, SHELL_TYPES, list_faces
from partsight.geometry.arrays import Points
from partsight.geometry.pmi import PmiDatum, PmiFeature, PmiTarget, ReferenceGeometry

_RELATIONSHIP_TYPES = ("SHAPE_ASPECT_RELATIONSHIP", "SHAPE_ASPECT_DERIVING_RELATIONSHIP")
_USAGE_TYPES = ("ITEM_IDENTIFIED_REPRESENTATION_USAGE", "GEOMETRIC_ITEM_SPECIFIC_USAGE")
_TARGET_TYPES = ("DATUM_TARGET", "PLACED_DATUM_TARGET_FEATURE")
DATUM_TYPES = ("DATUM", "COMMON_DATUM")
SIZE_TYPES = ("DIMENSIONAL_SIZE", "DIRECTED_DIMENSIONAL_SIZE", "DIMENSIONAL_SIZE_WITH_PATH", "ANGULAR_SIZE")
LOCATION_TYPES = (
    "DIMENSIONAL_LOCATION",
    "DIRECTED_DIMENSIONAL_LOCATION",
    "DIMENSIONAL_LOCATION_WITH_PATH",
    "ANGULAR_LOCATION",
)
# These are shape aspects too, whose four attributes come first in a simple instance.
DATUM_FEATURE_DIMENSION_TYPES = (
    "DIMENSIONAL_SIZE_WITH_DATUM_FEATURE",
    "DIMENSIONAL_LOCATION_WITH_DATUM_FEATURE",
)
# They orient a zone or define a derived feature, and are not themselves toleranced.
_UNBOUNDED_TYPES = ("AXIS2_PLACEMENT_3D", "AXIS1_PLACEMENT", "PLANE", "LINE", "DIRECTION")


def has_any_type(entity: Entity, type_names: Iterable[str]) -> bool:
    return any(name in entity for name in type_names)


def get_dimension_aspects(dimension: Entity) -> list[Entity]:
    """Return the shape aspect of a size, or the two of a location; none if `dimension` is neither."""
    offset = 4 if dimension.type in DATUM_FEATURE_DIMENSION_TYPES and len(dimension.records) == 1 else 0
    if has_any_type(dimension, (*LOCATION_TYPES, DATUM_FEATURE_DIMENSION_TYPES[1])):
        return [dimension.get_entity(offset + index, "SHAPE_ASPECT_RELATIONSHIP") for index in (2, 3)]
    if has_any_type(dimension, (*SIZE_TYPES, DATUM_FEATURE_DIMENSION_TYPES[0])):
        return [dimension.get_entity(offset, "DIMENSIONAL_SIZE")]
    return []


class AspectResolver:
    """Reads the features and datums of `file`, each once."""

    def __init__(self, file: StepFile) -> None:
        self._file = file
        self._features: dict[int, PmiFeature] = {}
        self._datums: dict[int, PmiDatum] = {}

    def read_feature(self, aspect: Entity) -> PmiFeature:
        """Return the geometry of `aspect`, a shape aspect, a dimension or a product's shape."""
        if "PRODUCT_DEFINITION_SHAPE" in aspect:
            return PmiFeature(is_whole_part=True)
        if aspect.number not in self._features:
            feature = self._collect_geometry([aspect], (*DATUM_TYPES, *_TARGET_TYPES))
            if feature == PmiFeature():  # Some exporters attach a datum feature's faces to its datum.
                feature = self._collect_geometry([aspect], _TARGET_TYPES)
            self._features[aspect.number] = feature
        return self._features[aspect.number]

    def read_datum(self, datum: Entity) -> PmiDatum:
        if not has_any_type(datum, DATUM_TYPES):
            raise StepError(f"#{datum.number} is a {datum.type} where a datum belongs")
        if datum.number not in self._datums:
            sources = self._find_relating_aspects(datum, *_RELATIONSHIP_TYPES)
            features = [source for source in sources if not has_any_type(source, _TARGET_TYPES + DATUM_TYPES)]
            self._datums[datum.number] = PmiDatum(
                datum.get_text(-1, "DATUM"),
                self._collect_geometry([*features, datum], (*DATUM_TYPES, *_TARGET_TYPES)),
                tuple(self._read_target(source) for source in sources if has_any_type(source, _TARGET_TYPES)),
            )
        return self._datums[datum.number]

    def find_related_aspects(self, aspect: Entity) -> list[Entity]:
        """Return the members of `aspect`, or the aspects from which it is derived."""
        relationships = self._file.find_referrers(aspect, 2, *_RELATIONSHIP_TYPES)
        return [
            relationship.get_entity(3)
            for relationship in relationships
            if len(relationship.records) == 1 and "affected plane" not in relationship.get_text(0).lower()
        ]

    def _find_relating_aspects(self, aspect: Entity, *relationship_types: str) -> list[Entity]:
        relationships = self._file.find_referrers(aspect, 3, *relationship_types)
        return [
            relationship.get_entity(2) for relationship in relationships if len(relationship.records) == 1
        ]

    def _collect_geometry(self, roots: list[Entity], excluded_types: tuple[str, ...]) -> PmiFeature:
        """Return the geometry of `roots` and of their descendants, other than those of `excluded_types`."""
        faces: set[int] = set()
        references: list[ReferenceGeometry] = []
        pending, visited = roots[::-1], set()
        while pending:
            if (aspect := pending.pop()).number in visited:
                continue
            visited.add(aspect.number)
            members = self.find_related_aspects(aspect) + get_dimension_aspects(aspect)
            pending += [member for member in reversed(members) if not has_any_type(member, excluded_types)]
            for usage in self._file.find_referrers(aspect, 2, *_USAGE_TYPES):
                for item in usage.get_entities(4, _USAGE_TYPES[0]):
                    if has_any_type(item, FACE_TYPES + SHELL_TYPES + SHELL_OWNER_TYPES):
                        faces.update(face.number for face in list_faces(item))
                    elif item.type not in _UNBOUNDED_TYPES:
                        scale = read_mm_per_unit(usage.get_entity(3, _USAGE_TYPES[0]))
                        references += [create_reference(points * scale) for points in sample_curves(item)]
        return PmiFeature(tuple(sorted(faces)), tuple(dict.fromkeys(references)))

    def _read_target(self, target: Entity) -> PmiTarget:
        owners = self._find_relating_aspects(target, "FEATURE_FOR_DATUM_TARGET_RELATIONSHIP")
        feature = self._collect_geometry([target, *owners], (*DATUM_TYPES, *_TARGET_TYPES))
        placement, sizes = None, {}
        for definition in self._file.find_referrers(target, 2, "PROPERTY_DEFINITION"):
            for link in self._file.find_referrers(definition, 0, "SHAPE_DEFINITION_REPRESENTATION"):
                representation = link.get_entity(1)
                for item in representation.get_entities(1, "REPRESENTATION"):
                    if item.type == "AXIS2_PLACEMENT_3D":
                        origin, x_axis, z_axis = read_placement(item)
                        origin = origin * read_mm_per_unit(representation)
                        placement = create_reference(np.array([origin, origin + x_axis, origin + z_axis]))
                    elif is_measure(item):
                        sizes[get_item_name(item)] = abs(read_measure(item))
        diameter, length, width = (
            sizes.get(f"target {name}", 0.0) for name in ("diameter", "length", "width")
        )
        return PmiTarget(
            target.get_text(1, "SHAPE_ASPECT").lower(), feature, placement, diameter, length, width
        )


def create_reference(points_mm: Points, area_mm2: float = 0.0) -> ReferenceGeometry:
    return ReferenceGeometry(tuple((x, y, z) for x, y, z in points_mm.tolist()), area_mm2)


def find_owner_shape(aspect: Entity) -> int | None:
    """Return the number of the PRODUCT_DEFINITION_SHAPE of `aspect`, or None if it has none."""
    if "PRODUCT_DEFINITION_SHAPE" in aspect:
        return aspect.number
    aspect = next(iter(get_dimension_aspects(aspect)), aspect)
    parameters = aspect.records.get("SHAPE_ASPECT", aspect.records[aspect.type])
    return parameters[2].number if parameters[2:] and isinstance(parameters[2], Reference) else None
