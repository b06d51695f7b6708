"""The stored indexes: immutable, memory-mapped segments of rows that are derived from the parts' records.

A row's key is a hash of what it was derived from, and the database alone says which keys are current. So a
missing, duplicated or foreign segment costs time but never changes an answer, and writers need no lock.
"""

import hashlib
import io
import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from partsight.errors import InputError
from partsight.files.output_file import create_file
from partsight.geometry.arrays import Arrays, Ints
from partsight.geometry.row_table import RowLayout, RowTable

MIN_STORED_ROW_COUNT = 64  # Fewer records are decoded in about 10 ms, so they stay in memory.
MAX_SEGMENT_ROW_COUNT = 8192  # Under 100 MB, which bounds the memory and time of one write.
SMALL_SEGMENT_ROW_COUNT, MAX_SMALL_SEGMENT_COUNT = 1024, 8  # More small segments are merged into one.
MIN_LIVE_FRACTION = 0.5  # A segment with fewer current rows is rewritten, which bounds the wasted space.
ABANDONED_FILE_AGE_S = 3600  # No write takes this long, so the writer of an older temporary file has died.
SEGMENT_SUFFIX = ".rows"  # Not NumPy's own, which a watched directory would take for a scan.
_KEY_COLUMN = "row_key"

type RowKeys = NDArray[np.uint64]


@dataclass(frozen=True, slots=True, eq=False)
class _Segment:
    columns: Arrays
    path: Path | None = None  # None if it is only in memory.

    @property
    def keys(self) -> RowKeys:
        return self.columns[_KEY_COLUMN]


class IndexStore:
    """The thread-safe index files in `directory`. Rows that cannot be written there are kept in memory."""

    def __init__(self, directory: Path, *, is_read_only: bool) -> None:
        self._directory, self._is_writable = directory, not is_read_only
        self._segments_by_layout: dict[RowLayout, list[_Segment]] = {}
        self._lock = threading.Lock()

    def load_table(
        self,
        layout: RowLayout,
        keys: RowKeys,
        read_rows: Callable[[Ints], Iterable[Arrays]],
        *,
        is_current: bool,
    ) -> RowTable:
        """Return the table of the distinct `keys`, first storing the rows that no segment has.

        `read_rows(indices)` derives the rows of `keys[indices]`. Unused files are deleted only if
        `is_current`: outdated `keys` would not include the parts that were added since.
        """
        with self._lock:
            paths = self._list_paths(layout)
            available = self._open_segments(layout, paths)
            table = _locate_rows(available, keys)
            is_reused = _select_reused_segments(available, table, can_rewrite=self._is_writable)
            segments = [segment for segment, flag in zip(available, is_reused, strict=True) if flag]
            pending = np.flatnonzero(~np.isin(table.segment_indices, np.flatnonzero(is_reused)))
            for start in range(0, len(pending), MAX_SEGMENT_ROW_COUNT):
                if len(pending) > MAX_SEGMENT_ROW_COUNT:
                    message = "Storing the %s index, once: %d of %d parts."
                    logging.getLogger("partsight").info(message, layout.kind, start, len(pending))
                indices = pending[start : start + MAX_SEGMENT_ROW_COUNT]
                columns = {**_collect_columns(table, indices, read_rows), _KEY_COLUMN: keys[indices]}
                segments.append(self._store_segment(layout, columns))
            if is_current and self._is_writable:
                _delete_unused_files(set(paths) - {segment.path for segment in segments})
            self._segments_by_layout[layout] = segments
            return _locate_rows(segments, keys)

    @staticmethod
    def is_worth_storing(row_count: int) -> bool:
        """Return whether `row_count` new rows would be written to a file."""
        return row_count >= MIN_STORED_ROW_COUNT

    def _list_paths(self, layout: RowLayout) -> list[Path]:
        """Return the files of all versions of `layout`, and temporary ones."""
        try:
            return sorted((self._directory / layout.kind).iterdir())
        except OSError:
            return []

    def _open_segments(self, layout: RowLayout, paths: list[Path]) -> list[_Segment]:
        """Return the readable segments of `layout` among `paths`, largest first, then those in memory."""
        previous = self._segments_by_layout.get(layout, [])
        mapped = {segment.path: segment for segment in previous}
        stored = (
            mapped.get(path) or _map_segment(path)
            for path in paths
            if path.match(f"v{layout.version}-*{SEGMENT_SUFFIX}")
        )
        return [
            *sorted(filter(None, stored), key=lambda segment: -len(segment.keys)),
            *(segment for segment in previous if segment.path not in paths),
        ]

    def _store_segment(self, layout: RowLayout, columns: Arrays) -> _Segment:
        """Return `columns` as a mapped file, or in memory if they are few or cannot be written."""
        keys = columns[_KEY_COLUMN]
        if not self._is_writable or not self.is_worth_storing(len(keys)):
            return _Segment(columns)
        name = f"v{layout.version}-{hashlib.sha256(keys.tobytes()).hexdigest()[:32]}{SEGMENT_SUFFIX}"
        path = self._directory / layout.kind / name
        try:
            if _map_segment(path) is None:  # Else another process has just stored the same rows.
                with suppress(OSError):
                    path.unlink()
                create_file(path, _encode_segment(columns))
        except InputError as error:
            self._is_writable = False
            logging.getLogger("partsight").warning("%s Until then, each run builds its own indexes.", error)
        return _map_segment(path) or _Segment(columns)


def _locate_rows(segments: list[_Segment], keys: RowKeys) -> RowTable:
    """Return the table of `keys`, each in the first of `segments` that has it, or else in segment -1."""
    segment_indices, row_indices = np.full((2, len(keys)), -1)
    order = np.argsort(keys)
    sorted_keys = keys[order]
    for segment_index, segment in reversed(list(enumerate(segments))) if len(keys) else ():
        positions = np.searchsorted(sorted_keys, segment.keys).clip(max=len(keys) - 1)
        live_rows = np.flatnonzero(sorted_keys[positions] == segment.keys)
        part_indices = order[positions[live_rows]]
        segment_indices[part_indices], row_indices[part_indices] = segment_index, live_rows
    return RowTable([segment.columns for segment in segments], segment_indices, row_indices)


def _select_reused_segments(segments: list[_Segment], table: RowTable, *, can_rewrite: bool) -> list[bool]:
    """Return for each of `segments` whether it stays as it is; the others' rows in `table` are copied."""
    live_counts = np.bincount(table.segment_indices + 1, minlength=len(segments) + 1)[1:]
    is_small = live_counts < SMALL_SEGMENT_ROW_COUNT
    is_stored = np.array([bool(segment.path and segment.path.exists()) for segment in segments], bool)
    if not can_rewrite:
        return list((live_counts > 0) & (is_stored | ~is_small))
    is_reused = is_stored & (live_counts >= [MIN_LIVE_FRACTION * len(segment.keys) for segment in segments])
    return list(
        is_reused & ~is_small if np.sum(is_reused & is_small) > MAX_SMALL_SEGMENT_COUNT else is_reused
    )


def _collect_columns(table: RowTable, indices: Ints, read_rows: Callable[[Ints], Iterable[Arrays]]) -> Arrays:
    """Return the columns of the parts `indices`, from `table` if it has them, else from `read_rows`."""
    is_missing = table.segment_indices[indices] < 0
    derived_rows = iter(read_rows(indices[is_missing]))
    columns: dict[str, NDArray[np.generic]] = {}
    for position, index in enumerate(indices.tolist()):
        if is_missing[position]:
            row = next(derived_rows)
        else:
            segment = table.segments[table.segment_indices[index]]
            row = {name: column[table.row_indices[index]] for name, column in segment.items()}
        for name, values in row.items():
            if name not in columns:
                columns[name] = np.empty((len(indices), *values.shape), values.dtype)
            columns[name][position] = values
    return columns


def _encode_segment(columns: Mapping[str, NDArray[np.generic]]) -> bytes:
    """Return a NumPy file of one record with a field for each of `columns`, so that each is contiguous."""
    fields = [(name, column.dtype, column.shape) for name, column in columns.items()]
    record = np.zeros(1, np.dtype(fields, align=True))
    for name, column in columns.items():
        record[name][0] = column
    np.save(stream := io.BytesIO(), record)
    return stream.getvalue()


def _map_segment(path: Path) -> _Segment | None:
    """Return the memory-mapped segment at `path`, or None if it is absent, truncated or not a segment."""
    try:
        # Copy-on-write, since kernels would compile again for read-only arrays.
        record = np.lib.format.open_memmap(path, "c").view(np.ndarray)
    except OSError, ValueError:
        return None
    names = record.dtype.names or ()
    return _Segment({name: record[name][0] for name in names}, path) if _KEY_COLUMN in names else None


def _delete_unused_files(paths: Iterable[Path]) -> None:
    """Delete the segments and abandoned temporary files among `paths`. Existing mappings stay valid."""
    for path in paths:
        with suppress(OSError):  # Windows refuses while a process maps it, so a later update deletes it.
            if path.match(f"v*-*{SEGMENT_SUFFIX}") or (
                path.suffix == ".tmp" and time.time() - path.stat().st_mtime > ABANDONED_FILE_AGE_S
            ):
                path.unlink()
