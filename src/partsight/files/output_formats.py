"""The formats that commands write, and the signature by which an existing file is known to be our output.

The signature is in the content, so it survives copying and needs no record beside the file. A new format
needs one `OutputFormat`. Choose a signature that other programs drop when they save the file: an archive
comment for XLSX, a comment at the end for XML, a header field for DFQ.
"""

import csv
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_GENERATOR = b"Written by partsight"


@dataclass(frozen=True, slots=True)
class FileExcerpt:
    """The name of an existing file, with its first and last few kilobytes."""

    name: str
    head: bytes
    tail: bytes


@dataclass(frozen=True, slots=True)
class OutputFormat:
    description: str  # With its article, for messages.
    suffixes: tuple[str, ...]  # In lower case, the usual one first.
    has_signature: Callable[[FileExcerpt], bool]
    # None if the generated content already has the signature. Only such a format can be streamed.
    add_signature: Callable[[bytes], bytes] | None = None


def make_csv_format(description: str, columns: Sequence[str]) -> OutputFormat:
    """Return the format of a table with the header `columns`.

    A header with fewer columns comes from an earlier version; one with any other column is the user's.
    """
    leading_column_count = 5  # Enough that no other program's table begins with the same ones.

    def has_signature(excerpt: FileExcerpt) -> bool:
        header = next(csv.reader(excerpt.head.decode("utf-8-sig", "replace").splitlines()[:1]), [])
        has_prefix = header[:leading_column_count] == list(columns[:leading_column_count])
        return has_prefix and set(header) <= set(columns)

    return OutputFormat(description, (".csv",), has_signature)


def _match_head(pattern: bytes) -> Callable[[FileExcerpt], bool]:
    return lambda excerpt: re.match(pattern, excerpt.head) is not None


_HTML_COMMENT = b"\n<!-- " + _GENERATOR + b" -->\n"
# Version 0.1.0 and the station's page give reports without the comment.
_has_report_head = _match_head(
    rb'\s*<!doctype html>\s*<html lang="en">\s*<head>\s*(<meta [^>]*>\s*)+<link rel="icon" href="data:,">\s*'
    rb"<title>(PASS|FAIL|INCOMPLETE): [^<]*</title>\s*<style>\* \{ box-sizing"
)
HTML_REPORT = OutputFormat(
    "an HTML report",
    (".html", ".htm"),
    lambda excerpt: excerpt.tail.endswith(_HTML_COMMENT) or _has_report_head(excerpt),
    lambda content: content + _HTML_COMMENT,
)

DEVIATION_PLY = OutputFormat(
    "a PLY file of deviations",
    (".ply",),
    _match_head(rb"ply\nformat binary_little_endian 1\.0\ncomment Millimetres in the frame of the CAD;"),
)

FAMILIES_JSON = OutputFormat(
    "a JSON file of families", (".json",), _match_head(rb'\{"format": \d+, "columns": \[')
)

_PNG_HEADER_BYTES = 33  # The magic number and the IHDR chunk.
_PNG_TEXT = b"tEXtSoftware\0" + _GENERATOR
_PNG_CHUNK = (len(_PNG_TEXT) - 4).to_bytes(4) + _PNG_TEXT + zlib.crc32(_PNG_TEXT).to_bytes(4)
_GENERATED_PNG_NAME = re.compile(r".*-annotated(-\d+)?\.png|families\.png")


def _has_png_signature(excerpt: FileExcerpt) -> bool:
    chunks = excerpt.head[_PNG_HEADER_BYTES:]
    # Version 0.1.0 wrote no metadata, at zlib level 1. Other programs can too, so the name must match too.
    is_bare = chunks[4:10] == b"IDAT\x78\x01"
    return chunks.startswith(_PNG_CHUNK) or (is_bare and bool(_GENERATED_PNG_NAME.fullmatch(excerpt.name)))


PNG_IMAGE = OutputFormat(
    "a PNG image",
    (".png",),
    _has_png_signature,
    lambda content: content[:_PNG_HEADER_BYTES] + _PNG_CHUNK + content[_PNG_HEADER_BYTES:],
)

# A trailer entry shifts no object. It repeats the offset of the cross-reference table, so a copy of it in the
# trailer that annotating or signing appends does not match. The PDF must not use a cross-reference stream.
_PDF_END = rb">>\s*startxref\s+(\d+)\s+%%EOF\s*\Z"
_PDF_SIGNATURE = re.compile(rb"/PartsightXref (\d+)\s*>>\s*startxref\s+\1\s+%%EOF\s*\Z")
PDF_DOCUMENT = OutputFormat(
    "a PDF document",
    (".pdf",),
    lambda excerpt: _PDF_SIGNATURE.search(excerpt.tail) is not None,
    lambda content: re.sub(_PDF_END, rb"/PartsightXref \1\n\g<0>", content),
)

_ZIP_COMMENT = (
    len(_GENERATOR).to_bytes(2, "little") + _GENERATOR
)  # An archive ends with its comment's length.
XLSX_WORKBOOK = OutputFormat(
    "a workbook",
    (".xlsx",),
    lambda excerpt: excerpt.tail.endswith(_ZIP_COMMENT),
    lambda content: content[:-2] + _ZIP_COMMENT,
)

QIF_DOCUMENT = OutputFormat(
    "a QIF document",
    (".qif",),
    lambda excerpt: excerpt.tail.endswith(_HTML_COMMENT),
    lambda content: content + _HTML_COMMENT,
)

DFQ_SIGNATURE = _GENERATOR.decode()  # The remark on each part.
DFQ_FILE = OutputFormat(
    "a Q-DAS file", (".dfq",), lambda excerpt: b"\r\nK1900/1 " + _GENERATOR + b"\r\n" in excerpt.head
)
