"""The points of a Point Cloud Library (PCD) file, of any version."""

import math
import re
import struct

import numpy as np

from partsight.errors import InputError
from partsight.files.input_file import InputFile, make_parse_error
from partsight.files.scans.xyz_rows import parse_xyz_rows
from partsight.geometry.arrays import Ints, Points

_MAX_HEADER_BYTES = 65_536
_DATA_LINE = re.compile(rb"^[ \t]*DATA[ \t]+(\w+)[ \t]*\r?\n", re.MULTILINE | re.IGNORECASE)
_PADDING_FIELD = "_"
_COMPRESSED_PREFIX = struct.Struct("<II")  # The compressed and uncompressed sizes.
_MAX_LZF_RATIO = 88  # A back reference of 3 bytes gives at most 264.


class PcdFile:
    """A parsed header. A malformed one raises `KeyError`, `ValueError` or `InputError`."""

    def __init__(self, source: InputFile) -> None:
        data_line = _DATA_LINE.search(source.data, 0, _MAX_HEADER_BYTES)
        if data_line is None:
            raise make_parse_error(source)
        lines = source.data[: data_line.start()].decode("utf-8-sig", "replace").lower().splitlines()
        header = {tokens[0]: tokens[1:] for tokens in map(str.split, lines) if tokens}
        self._source, self._layout, self._body_offset = source, data_line[1].lower(), data_line.end()
        self._fields = header.get("fields") or header["columns"]
        if not {*"xyz"} <= {*self._fields}:
            raise InputError(f"{source.name} has no fields x, y and z; export it with its coordinates.")
        self._axis_indices = [self._fields.index(axis) for axis in "xyz"]
        # Versions before 0.7 may omit these lines.
        self._counts = np.array(header.get("count", ["1"] * len(self._fields)), np.int64)
        self._sizes = np.array(header.get("size", ["4"] * len(self._fields)), np.int64)
        self._types = header.get("type", ["f"] * len(self._fields))
        factors = header.get("points") or [*header["width"], *header.get("height", [])]
        self.point_count = math.prod(map(int, factors))

    def read_points(self) -> Points:
        """Return the (point_count, 3) coordinates, with NaN for an invalid point."""
        read = {b"ascii": self._read_text, b"binary": self._read_binary, b"binary_compressed": self._read_lzf}
        points = read[self._layout]()
        if len(points) != self.point_count:
            raise make_parse_error(self._source)
        return points

    def _read_text(self) -> Points:
        columns = (np.cumsum(self._counts) - self._counts)[self._axis_indices].tolist()
        text = self._source.data.decode("latin-1").replace(",", ".")  # Only a decimal mark can be a comma.
        return parse_xyz_rows(text, self._body_offset, None, columns, self._source.name, self.point_count)

    def _read_binary(self) -> Points:
        widths = self._sizes * self._counts
        offsets = self._body_offset + np.cumsum(widths) - widths
        return self._gather_axes(self._source.data, offsets, np.full(len(widths), widths.sum()))

    def _read_lzf(self) -> Points:
        """Decompress the body, which holds one field after another."""
        import lzf  # type: ignore[import-not-found, unused-ignore]

        compressed_size, size = _COMPRESSED_PREFIX.unpack_from(self._source.data, self._body_offset)
        start = self._body_offset + _COMPRESSED_PREFIX.size
        compressed = self._source.data[start : start + compressed_size]
        widths = self._sizes * self._counts
        if size != widths.sum() * self.point_count:  # PCL itself stores no padding here.
            widths[np.array(self._fields) == _PADDING_FIELD] = 0
        if size != widths.sum() * self.point_count or size > _MAX_LZF_RATIO * len(compressed):
            raise make_parse_error(self._source)
        body = lzf.decompress(compressed, size)
        if len(body) != size:
            raise make_parse_error(self._source)
        return self._gather_axes(body, (np.cumsum(widths) - widths) * self.point_count, widths)

    def _gather_axes(self, data: bytes, offsets: Ints, strides: Ints) -> Points:
        """Return x, y and z, given each field's first byte and stride. Raise if `data` is too short."""
        return np.column_stack(
            [
                np.ndarray(
                    self.point_count,
                    f"<{self._types[index]}{self._sizes[index]}",
                    data,
                    int(offsets[index]),
                    (int(strides[index]),),
                )
                for index in self._axis_indices
            ]
        )
