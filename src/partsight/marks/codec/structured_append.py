"""Structured append: reassembly of a message that is split across several symbols."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from partsight.marks.mark import Mark
from partsight.marks.message import SymbolMessage


@dataclass(frozen=True, slots=True)
class Segment:
    """One symbol of a structured append sequence: its position from 1, and the file it was read from."""

    position: int
    file: str
    mark: Mark


@dataclass(frozen=True, slots=True)
class JoinedMessage:
    """The segments that were read of one message of `count` symbols."""

    file_id: tuple[int, int]
    count: int
    segments: tuple[Segment, ...]

    @property
    def files(self) -> tuple[str, ...]:
        """The distinct files of the segments, in reading order."""
        return tuple(dict.fromkeys(segment.file for segment in self.segments))

    @property
    def missing(self) -> tuple[int, ...]:
        """The positions for which no segment was read."""
        return tuple(position for position, versions in self._group_by_position().items() if not versions)

    @property
    def conflicting(self) -> tuple[int, ...]:
        """Positions read with different contents: many markers give all their messages one file ID."""
        return tuple(
            position for position, versions in self._group_by_position().items() if len(versions) > 1
        )

    @property
    def message(self) -> SymbolMessage | None:
        """The reassembled message, or None if a segment is missing or conflicting."""
        if self.missing or self.conflicting:
            return None
        return _concatenate_messages([versions.pop() for versions in self._group_by_position().values()])

    @property
    def problem(self) -> str | None:
        """Why there is no message, as a sentence."""
        if self.conflicting:
            return (
                f"Several messages share a file ID and differ in {_format_positions(self.conflicting)} "
                f"of {self.count}; photograph each message by itself."
            )
        return (
            f"The message lacks {_format_positions(self.missing)} of {self.count}." if self.missing else None
        )

    def as_dict(self) -> dict[str, Any]:
        """Return the JSON form of the message."""
        from partsight.marks.fields.parse import parse_fields

        message = self.message
        return {
            "text": message and message.text,
            "hex": message and message.data.hex(),
            "fields": parse_fields(message) if message else {},
            "file_id": list(self.file_id),
            "count": self.count,
            "missing": list(self.missing),
            "problem": self.problem,
            "files": list(self.files),
        }

    def _group_by_position(self) -> dict[int, set[SymbolMessage]]:
        """Return the distinct messages read at each position from 1 to `count`."""
        return {
            position: {segment.mark.message for segment in self.segments if segment.position == position}
            for position in range(1, self.count + 1)
        }


def join_segments(marks: Iterable[tuple[str, Mark]]) -> list[JoinedMessage]:
    """Group the structured append symbols among the (file name, mark) pairs `marks` into messages.

    A message that is complete within one file is reported alone; the other segments are joined across files.
    """
    by_image: dict[tuple[tuple[int, int], int, str], list[Segment]] = defaultdict(list)
    for file, mark in marks:
        if header := mark.message.structured_append:
            by_image[header.file_id, header.count, file].append(Segment(header.position, file, mark))
    complete: list[JoinedMessage] = []
    incomplete: dict[tuple[tuple[int, int], int], list[Segment]] = defaultdict(list)
    for (file_id, count, _), segments in by_image.items():
        joined = JoinedMessage(file_id, count, tuple(segments))
        if joined.missing:
            incomplete[file_id, count] += segments
        else:
            complete.append(joined)
    return complete + [
        JoinedMessage(file_id, count, tuple(segments)) for (file_id, count), segments in incomplete.items()
    ]


def _concatenate_messages(segments: Sequence[SymbolMessage]) -> SymbolMessage:
    """Concatenate the bytes and ECI changes of `segments`; a character may span two symbols."""
    starts = accumulate((len(segment.data) for segment in segments), initial=0)
    changes: list[tuple[int, int]] = []
    for start, segment in zip(starts, segments, strict=False):
        for offset, eci in segment.eci_changes:
            if not changes or changes[-1][1] != eci:
                changes.append((start + offset, eci))
    return SymbolMessage(
        b"".join(segment.data for segment in segments), segments[0].gs1, eci_changes=tuple(changes)
    )


def _format_positions(positions: Sequence[int]) -> str:
    """Return `positions` as text, such as "pieces 1, 3"."""
    return ("piece " if len(positions) == 1 else "pieces ") + ", ".join(map(str, positions))
