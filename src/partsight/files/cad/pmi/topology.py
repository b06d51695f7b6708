"""The products, bodies and faces of a STEP file."""

from dataclasses import dataclass

import numpy as np

from partsight.files.cad.pmi.curves import read_coordinates, read_placement
from partsight.files.cad.pmi.measures import read_mm_per_unit
from partsight.files.cad.pmi.step_file import Entity, StepError, StepFile
from partsight.geometry.arrays import Floats, Points
from partsight.geometry.model import FaceKind

FACE_TYPES = ("ADVANCED_FACE", "FACE_SURFACE")
SHELL_TYPES = ("CLOSED_SHELL", "OPEN_SHELL", "ORIENTED_CLOSED_SHELL", "CONNECTED_FACE_SET")
SHELL_OWNER_TYPES = ("MANIFOLD_SOLID_BREP", "BREP_WITH_VOIDS", "FACETED_BREP", "SHELL_BASED_SURFACE_MODEL")
# The kind of each analytic surface, and the index of the parameter that `Face.radius` equals.
_SURFACES = {
    "PLANE": (FaceKind.PLANE, None),
    "CYLINDRICAL_SURFACE": (FaceKind.CYLINDER, 2),
    "CONICAL_SURFACE": (FaceKind.CONE, None),
    "SPHERICAL_SURFACE": (FaceKind.SPHERE, 2),
    "TOROIDAL_SURFACE": (FaceKind.TORUS, 2),
    "DEGENERATE_TOROIDAL_SURFACE": (FaceKind.TORUS, 2),
}


@dataclass(frozen=True, slots=True, eq=False)
class StepFace:
    """What identifies a face in a mesh, in millimetres."""

    number: int
    vertices: Points
    kind: FaceKind
    axis: Floats | None = None
    radius: float | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Body:
    faces: tuple[StepFace, ...]
    is_sheet: bool  # It has an open shell.


@dataclass(frozen=True, slots=True, eq=False)
class Product:
    shape: Entity  # Its PRODUCT_DEFINITION_SHAPE.
    names: tuple[str, ...]


def list_products(file: StepFile) -> list[Product]:
    products = []
    for shape in file.iterate_entities("PRODUCT_DEFINITION_SHAPE"):
        definition = shape.get_entity(2)
        if definition.type in ("PRODUCT_DEFINITION", "PRODUCT_DEFINITION_WITH_ASSOCIATED_DOCUMENTS"):
            product = definition.get_entity(2).get_entity(2)
            products.append(Product(shape, (product.get_text(1), product.get_text(0))))
    return products


def read_bodies(product: Product) -> list[Body]:
    """Return the solids and sheets of `product` itself, without those of its components."""
    file, bodies = product.shape.file, {}
    links = file.find_referrers(product.shape, 0, "SHAPE_DEFINITION_REPRESENTATION")
    pending, visited = [link.get_entity(1) for link in links], set()
    while pending:
        if (representation := pending.pop()).number in visited:
            continue
        visited.add(representation.number)
        for index, other_index in ((2, 3), (3, 2)):
            pending += [
                relationship.get_entity(other_index)
                for relationship in _find_representation_relationships(representation, index)
            ]
        for item in representation.get_entities(1, "REPRESENTATION"):
            if item.type == "MAPPED_ITEM":
                pending.append(item.get_entity(1).get_entity(1))
            elif item.type in SHELL_OWNER_TYPES and item.number not in bodies:
                scale = read_mm_per_unit(representation)
                faces = tuple(_read_face(face, scale) for face in list_faces(item))
                is_sheet = any("OPEN_SHELL" in shell for shell in item.get_entities(1))
                bodies[item.number] = Body(faces, is_sheet)
    return [body for body in bodies.values() if body.faces]


def list_faces(item: Entity) -> list[Entity]:
    """Return the faces of `item`, a body, a shell or a face, in file order."""
    faces, pending, visited = [], [item], set()
    while pending:
        if (entity := pending.pop()).number in visited:
            continue
        visited.add(entity.number)
        if entity.type in FACE_TYPES:
            faces.append(entity)
        elif entity.type.startswith("ORIENTED_"):
            pending.append(entity.get_entity(2))
        elif entity.type in SHELL_TYPES + SHELL_OWNER_TYPES:
            voids = entity.get_entities(2) if entity.type == "BREP_WITH_VOIDS" else []
            pending += reversed(entity.get_entities(1) + voids)
        else:
            raise StepError(f"#{entity.number} is a {entity.type} where a face or a shell belongs")
    return faces


def _find_representation_relationships(representation: Entity, index: int) -> list[Entity]:
    """Return the relationships without a transformation whose parameter `index` is `representation`."""
    types = ("REPRESENTATION_RELATIONSHIP", "SHAPE_REPRESENTATION_RELATIONSHIP")
    relationships = representation.file.find_referrers(representation, index, *types)
    return [relationship for relationship in relationships if list(relationship.records) == [types[1]]]


def _read_face(face: Entity, mm_per_unit: float) -> StepFace:
    points: dict[int, Entity] = {}
    for loop in (bound.get_entity(1) for bound in face.get_entities(1)):
        members = loop.get_entities(1)
        if "EDGE_LOOP" in loop:
            members = [edge.get_entity(3).get_entity(index) for edge in members for index in (1, 2)]
        if "POLY_LOOP" not in loop:
            members = [vertex.get_entity(1) for vertex in members]
        points |= {point.number: point for point in members}
    vertices = np.reshape([read_coordinates(point) for point in points.values()], (-1, 3)) * mm_per_unit
    surface = face.get_entity(2)
    if surface.type not in _SURFACES:
        return StepFace(face.number, vertices, FaceKind.FREE_FORM)
    kind, radius_index = _SURFACES[surface.type]
    axis = None if kind == FaceKind.SPHERE else read_placement(surface.get_entity(1))[2]
    radius = None if radius_index is None else abs(surface.get_number(radius_index)) * mm_per_unit
    return StepFace(face.number, vertices, kind, axis, radius)
