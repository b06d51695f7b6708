"""The values and units of a STEP file. Each value has its own unit."""

import math

from partsight.files.cad.pmi.step_file import Entity, StepError

_SI_PREFIXES = {"": 1.0, "kilo": 1e3, "deci": 0.1, "centi": 0.01, "milli": 1e-3, "micro": 1e-6, "nano": 1e-9}
_SI_UNITS = {"metre": ("length", 1000.0), "radian": ("angle", math.degrees(1))}
_MAX_CONVERSION_DEPTH = (
    8  # A foot is defined in inches, and an inch in millimetres; a longer chain is a cycle.
)
MAX_MAGNITUDE = 1e9  # Millimetres or degrees. Sums and squares of smaller values cannot overflow.
_DECIMALS = 9  # Removes the rounding error of a conversion from inches.


def read_measure(measure: Entity, quantity: str = "length") -> float:
    """Return `measure` in millimetres, or in degrees if `quantity` is "angle"."""
    value, unit = _split_measure(measure)
    unit_quantity, scale = read_unit(unit)
    if unit_quantity != quantity:
        raise StepError(f"#{measure.number} has the unit #{unit.number}, which is no unit of {quantity}")
    if not abs(value * scale) <= MAX_MAGNITUDE:
        raise StepError(f"#{measure.number} has the value {value:g}, which is out of range")
    return round(value * scale, _DECIMALS)


def read_unit(unit: Entity) -> tuple[str | None, float]:
    """Return the quantity of `unit` ("length", "angle" or None) and its size in millimetres or degrees."""
    scale = 1.0
    for _ in range(_MAX_CONVERSION_DEPTH):
        if "SI_UNIT" in unit:
            quantity, size = _SI_UNITS.get(unit.get_text(-1, "SI_UNIT"), (None, 1.0))
            scale *= size * _SI_PREFIXES.get(unit.get_text(-2, "SI_UNIT"), 0.0)
            return quantity if 0 < scale < MAX_MAGNITUDE else None, scale
        if "CONVERSION_BASED_UNIT" not in unit:
            break
        factor, unit = _split_measure(unit.get_entity(-1, "CONVERSION_BASED_UNIT"))
        scale *= factor
    return None, scale


def read_mm_per_unit(representation: Entity) -> float:
    """Return the scale of the coordinates in `representation`, which is 1 if its context has no unit."""
    context = representation.get_entity(2, "REPRESENTATION")
    if "GLOBAL_UNIT_ASSIGNED_CONTEXT" in context:
        for quantity, scale in map(read_unit, context.get_entities(-1, "GLOBAL_UNIT_ASSIGNED_CONTEXT")):
            if quantity == "length":
                return scale
    return 1.0


def is_measure(entity: Entity) -> bool:
    return "MEASURE_REPRESENTATION_ITEM" in entity or any(
        "MEASURE_WITH_UNIT" in name for name in entity.records
    )


def get_item_name(item: Entity) -> str:
    """Return the name of the representation item `item`, in lower case."""
    return item.get_text(0, "REPRESENTATION_ITEM").lower()


def _split_measure(measure: Entity) -> tuple[float, Entity]:
    if not is_measure(measure):
        raise StepError(f"#{measure.number} is a {measure.type} where a measure belongs")
    return measure.get_number(-2, "MEASURE_WITH_UNIT"), measure.get_entity(-1, "MEASURE_WITH_UNIT")
