"""The Wavefront OBJ parser. Objects, groups and materials all belong to one mesh."""

import re

import numpy as np

from partsight.errors import InputError
from partsight.files.byte_order_mark import strip_byte_order_mark
from partsight.files.cad.assembly import check_triangle_count
from partsight.files.input_file import InputFile, make_parse_error
from partsight.geometry.arrays import Ints, Points
from partsight.geometry.mesh.repair import is_closed, repair_mesh
from partsight.geometry.mesh.triangulation import triangulate_polygons

_VERTEX = re.compile(rb"\n[ \t]*v[ \t]+([^\s#]+[ \t]+[^\s#]+[ \t]+[^\s#]+)?")
_FACE = re.compile(rb"\n[ \t]*f[ \t]+([^\n#]*)")
_FREE_FORM_SURFACE = re.compile(rb"\nsurf[ \t]")
_TEXTURE_AND_NORMAL_INDICES = re.compile(rb"/\S*")
_MAX_TYPED_TRIANGLES = 100  # Programs end their last line; a person who types a small mesh may not.


def read_obj(source: InputFile) -> tuple[Points, Ints]:
    """Return the (n, 3) vertices and (m, 3) triangles. Without faces, all vertices are a point cloud."""
    text = b"\n" + strip_byte_order_mark(source.data).rstrip(b"\0\x1a")
    text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\\\n", b" ")
    check_triangle_count(text.count(b"\nf "), source.name)
    if _FREE_FORM_SURFACE.search(text):
        raise InputError(f"{source.name} has free-form surfaces; export it as polygons, or as STEP.")
    rows = _VERTEX.findall(text)
    vertices = np.fromstring(b" ".join(rows).replace(b",", b"."), sep=" ").reshape(len(rows), 3)
    polygon_sizes, indices = _read_polygons(text, source)
    if len(indices) == 0:
        return vertices, np.empty((0, 3), np.int64)
    is_used = np.bincount(indices, minlength=len(vertices)) > 0
    triangles = (np.cumsum(is_used) - 1)[triangulate_polygons(vertices, polygon_sizes, indices)]
    vertices = vertices[is_used]
    _check_last_line(text, vertices, triangles, source.name)
    return vertices, triangles


def _read_polygons(text: bytes, source: InputFile) -> tuple[Ints, Ints]:
    """Return the vertex count of each face, and all faces' zero-based vertex indices concatenated."""
    rows = _FACE.findall(text)
    # Indices start at 1, so 0 can terminate each row.
    terminated_rows = _TEXTURE_AND_NORMAL_INDICES.sub(b"", b" 0 ".join([*rows, b""]))
    numbers = np.fromstring(terminated_rows, np.int64, sep=" ")
    polygon_sizes = np.diff(np.flatnonzero(numbers == 0), prepend=-1) - 1
    if len(polygon_sizes) != len(rows):
        raise make_parse_error(source)
    indices = numbers[numbers != 0] - 1
    if (indices < 0).any():  # A negative index counts back from the last vertex before its face.
        vertex_offsets, face_offsets = ([m.start() for m in p.finditer(text)] for p in (_VERTEX, _FACE))
        preceding_counts = np.repeat(np.searchsorted(vertex_offsets, face_offsets), polygon_sizes)
        indices = np.where(indices < 0, indices + 1 + preceding_counts, indices)
    if len(indices) and not 0 <= indices.min() <= indices.max() < len(text):
        raise make_parse_error(source)
    return polygon_sizes, indices


def _check_last_line(text: bytes, vertices: Points, triangles: Ints, name: str) -> None:
    """Refuse a truncated file: without an end marker, it shows as an unterminated line in an open mesh."""
    tokens = text[text.rfind(b"\n") + 1 :].split()
    if tokens[:1] in ([b"f"], [b"v"], [b"vn"], [b"vt"]):
        is_typed = tokens[0] == b"f" and len(tokens) > 3 and len(triangles) < _MAX_TYPED_TRIANGLES
        if not is_typed and not is_closed(repair_mesh(vertices, triangles).triangles):
            raise InputError(
                f"{name} seems to be cut off, since its last line is unfinished and its surface is "
                "open; export it again, or end that line."
            )
