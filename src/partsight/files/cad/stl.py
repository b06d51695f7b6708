"""The STL parser, for text and binary files."""

import re

import numpy as np

from partsight.errors import InputError
from partsight.files.byte_order_mark import strip_byte_order_mark
from partsight.files.cad.assembly import check_triangle_count
from partsight.files.input_file import InputFile, make_parse_error
from partsight.geometry.arrays import Points

_HEADER_BYTES = 84  # An 80-byte comment and the triangle count.
_RECORD = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])
_COORDINATE_RANGE = (1e-20, 1e7)  # Of non-zero magnitudes. Text or random bytes read as float32 exceed it.
_SOLID_LINE = re.compile(rb"solid.*")
_SOLID_END = re.compile(rb"end[ \t_]*solid.*")
_VERTEX = re.compile(rb"vertex\s+(\S+\s+\S+\s+\S+)")


def read_stl_vertices(source: InputFile) -> Points:
    """Return the (3 * m, 3) corners of the m triangles of all solids."""
    triangle_count = int.from_bytes(source.data[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")
    end = _HEADER_BYTES + triangle_count * _RECORD.itemsize
    # In a text file, the count's bytes declare far more triangles than any permitted file holds.
    if end > len(source.data):
        return _read_text_vertices(source)
    check_triangle_count(triangle_count, source.name)
    if _is_triangle_record(source.data, end) or _is_triangle_record(source.data, end + _HEADER_BYTES):
        raise InputError(
            f"{source.name} has trailing triangles after the {triangle_count:,} that its header declares; "
            "export it again."
        )
    corners = np.frombuffer(source.data, _RECORD, triangle_count, _HEADER_BYTES)["corners"]
    # Only an exact size proves the format; other files can have a small number at the count's offset.
    if end < len(source.data) and not (np.abs(corners) < _COORDINATE_RANGE[1]).all():
        return _read_text_vertices(source)
    return corners.reshape(-1, 3)


def _is_triangle_record(data: bytes, offset: int) -> bool:
    """Tell a triangle at `offset` from the padding or metadata that some exporters append."""
    if offset + _RECORD.itemsize > len(data):
        return False
    corners = np.frombuffer(data, _RECORD, 1, offset)["corners"][0]
    magnitudes = np.abs(corners[corners != 0])
    is_in_range = (magnitudes > _COORDINATE_RANGE[0]) & (magnitudes < _COORDINATE_RANGE[1])
    return bool(is_in_range.all()) and len(np.unique(corners, axis=0)) == 3


def _read_text_vertices(source: InputFile) -> Points:
    """Return the (3 * m, 3) corners of the m facets of a text STL file."""
    *solids, trailer = _SOLID_END.split(strip_byte_order_mark(source.data).lower())
    if not solids or re.search(rb"facet|vertex|(?:^|\n)\s*solid", trailer):
        raise make_parse_error(source)
    facets = _SOLID_LINE.sub(b"", b"\n".join(solids))  # A solid's name may contain any keyword.
    triangle_count = facets.count(b"outer")
    check_triangle_count(triangle_count, source.name)
    coordinates = np.fromstring(b" ".join(_VERTEX.findall(facets)).replace(b",", b"."), sep=" ")
    return coordinates.reshape(3 * triangle_count, 3)
