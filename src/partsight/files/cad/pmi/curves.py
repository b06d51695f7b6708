"""The points, placements and curves of a STEP file, in the file's own unit."""

import numpy as np

from partsight.files.cad.pmi.measures import MAX_MAGNITUDE
from partsight.files.cad.pmi.step_file import Entity, Reference, StepError
from partsight.geometry.arrays import Floats, Points

_CIRCLE_SAMPLE_COUNT = 12
_LINE_SAMPLE_COUNT = 5  # The inner points show which face a line lies on; its ends may be on several.


def read_coordinates(entity: Entity) -> Floats:
    """Return the (3,) coordinates of a CARTESIAN_POINT or DIRECTION `entity`."""
    values = entity.get_numbers(1)
    if len(values) != 3 or max(map(abs, values)) > MAX_MAGNITUDE:
        raise StepError(f"#{entity.number} does not hold three coordinates within range")
    return np.array(values)


def read_placement(placement: Entity) -> tuple[Floats, Floats, Floats]:
    """Return the origin and the unit x and z axes of the AXIS2_PLACEMENT_3D `placement`."""
    z_axis = _read_direction(placement, 2, np.array([0.0, 0.0, 1.0]))
    x_axis = _read_direction(placement, 3, np.eye(3)[np.argmin(np.abs(z_axis))])
    return read_coordinates(placement.get_entity(1)), x_axis, z_axis


def sample_curves(item: Entity) -> list[Points]:
    """Return points on each point, edge or curve in `item`. A curve of another type gives none."""
    samples, pending, visited = [], [item], set()
    while pending:
        if (entity := pending.pop()).number in visited:
            continue
        visited.add(entity.number)
        match entity.type:
            case "GEOMETRIC_CURVE_SET" | "GEOMETRIC_SET" | "COMPOSITE_CURVE" | "VERTEX_POINT" | "EDGE_LOOP":
                pending += reversed(entity.get_entities(1))
            case "COMPOSITE_CURVE_SEGMENT" | "ORIENTED_EDGE":
                pending.append(entity.get_entity(2 if entity.type == "COMPOSITE_CURVE_SEGMENT" else 3))
            case _:
                samples.append(_sample_curve(entity))
    return samples


def _sample_curve(curve: Entity) -> Points:
    match curve.type:
        case "CARTESIAN_POINT":
            return read_coordinates(curve)[None]
        case "POLYLINE":
            return np.reshape([read_coordinates(point) for point in curve.get_entities(1)], (-1, 3))
        case "EDGE_CURVE":
            return np.array([read_coordinates(curve.get_entity(index).get_entity(1)) for index in (1, 2)])
        case "CIRCLE":
            origin, x_axis, z_axis = read_placement(curve.get_entity(1))
            angles = np.linspace(0, 2 * np.pi, _CIRCLE_SAMPLE_COUNT, endpoint=False)[:, None]
            radius = min(abs(curve.get_number(2)), MAX_MAGNITUDE)
            return origin + radius * (np.cos(angles) * x_axis + np.sin(angles) * np.cross(z_axis, x_axis))
        case "TRIMMED_CURVE" if curve.get_entity(1).type == "CIRCLE":
            return _sample_curve(curve.get_entity(1))
        case "TRIMMED_CURVE" if curve.get_entity(1).type == "LINE":
            return np.linspace(_read_line_end(curve, 2), _read_line_end(curve, 3), _LINE_SAMPLE_COUNT)
    return np.zeros((0, 3))


def _read_line_end(curve: Entity, index: int) -> Floats:
    """Return the point at which parameter `index` of `curve` trims its line."""
    line = curve.get_entity(1)
    for trim in curve.get_list(index):
        if isinstance(trim, Reference):
            return read_coordinates(curve.resolve(trim))
    vector = line.get_entity(2)
    distance = sum(curve.get_numbers(index)[:1]) * vector.get_number(2)
    if not abs(distance) <= MAX_MAGNITUDE:
        raise StepError(f"#{curve.number} is trimmed out of range")
    return read_coordinates(line.get_entity(1)) + distance * _read_direction(vector, 1, np.zeros(3))


def _read_direction(owner: Entity, index: int, default: Floats) -> Floats:
    """Return the unit vector that parameter `index` of `owner` refers to, or `default` if it is unset."""
    if owner.get(index) is None:
        return default
    direction = read_coordinates(owner.get_entity(index))
    if not (length := float(np.linalg.norm(direction))):
        raise StepError(f"#{owner.number} has a direction of zero length")
    return direction / length
