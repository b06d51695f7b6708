"""The length units of a LAS file's coordinate reference system."""

import re
from collections.abc import Iterable
from typing import Any

from partsight.errors import InputError
from partsight.files.units import MM_PER_FILE_UNIT

# GeoTIFF keys and EPSG codes.
_MODEL_TYPE_KEY, _PROJECTED_CRS_KEY, _LINEAR_UNITS_KEY, _VERTICAL_UNITS_KEY = 1024, 3072, 3076, 4099
_GEOGRAPHIC_MODEL = 2
_UNIT_BY_EPSG_CODE = {1025: "mm", 1033: "cm", 9001: "m", 9002: "ft", 9003: "us-ft", 9036: "km"}
# The UTM zones of ETRS89, NAD83 and WGS 84 (north, south), which are in metres.
_UTM_CODES = frozenset(
    (*range(25828, 25839), *range(26901, 26924), *range(32601, 32661), *range(32701, 32761))
)
_WKT_UNIT = re.compile(r'\b(?:LENGTH)?UNIT\s*\[\s*"[^"]*"\s*,\s*([-+.\dE]+)')  # Metres per unit.
_WKT_VERTICAL = re.compile(r"\bVERT(?:_CS|CS|CRS|ICALCRS)\s*\[")
_WKT_GEOGRAPHIC = re.compile(r'\s*(?:COMP\w+\s*\[\s*"[^"]*"\s*,\s*)?GEOG\w+\s*\[')
_UNIT_TOLERANCE = 1e-6  # Relative; the two feet differ by 2e-6.


def find_las_units(header: Any, name: str) -> list[str | None]:
    """Return the unit of x, y and z from a laspy header's WKT or GeoTIFF records; None where unstated."""
    records = [*header.vlrs, *(header.evlrs or ())]
    wkt = next((record.string for record in records if type(record).__name__ == "WktCoordinateSystemVlr"), "")
    keys = [key for record in records for key in getattr(record, "geo_keys", ())]
    horizontal, vertical = _parse_wkt_units(wkt.upper(), name) if wkt else _parse_geotiff_units(keys, name)
    return [horizontal, horizontal, vertical or horizontal]


def _parse_geotiff_units(keys: Iterable[Any], name: str) -> tuple[str | None, str | None]:
    """Return the horizontal and vertical unit that the GeoTIFF `keys` state or imply, each possibly None."""
    values = {key.id: key.value_offset for key in keys}
    if values.get(_MODEL_TYPE_KEY) == _GEOGRAPHIC_MODEL:
        raise _make_geographic_error(name)
    implied = "m" if values.get(_PROJECTED_CRS_KEY) in _UTM_CODES else None
    horizontal = _UNIT_BY_EPSG_CODE.get(values.get(_LINEAR_UNITS_KEY, 0), implied)
    return horizontal, _UNIT_BY_EPSG_CODE.get(values.get(_VERTICAL_UNITS_KEY, 0))


def _parse_wkt_units(wkt: str, name: str) -> tuple[str | None, str | None]:
    """Return the horizontal and vertical unit that the upper-case `wkt` states, each possibly None."""
    if _WKT_GEOGRAPHIC.match(wkt):
        raise _make_geographic_error(name)
    horizontal, *vertical = _WKT_VERTICAL.split(wkt)
    return _find_last_wkt_unit(horizontal, name), _find_last_wkt_unit("".join(vertical), name)


def _find_last_wkt_unit(wkt: str, name: str) -> str | None:
    """Return the unit of the axes, which follows those of the datum and the projection's parameters."""
    if not (factors := _WKT_UNIT.findall(wkt)):
        return None
    for unit, mm in MM_PER_FILE_UNIT.items():
        if abs(1000 * float(factors[-1]) / mm - 1) < _UNIT_TOLERANCE:
            return unit
    raise InputError(f"{name} has an unknown unit of {factors[-1]} m; export it in metres.")


def _make_geographic_error(name: str) -> InputError:
    return InputError(f"{name} holds longitudes and latitudes; export it in a projected or local system.")
