"""The reader of text scans (XYZ, CSV, PTS): detects the separator, decimal mark, columns and units."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from partsight.errors import InputError
from partsight.files.input_file import InputFile
from partsight.files.scans.xyz_header import (
    check_column_order,
    find_axis_units,
    find_coordinate_columns,
    find_noted_unit,
)
from partsight.files.scans.xyz_rows import parse_xyz_rows
from partsight.geometry.arrays import Floats, Points

_SAMPLE_LINES = 200  # Enough that titles and comments are a minority in the votes on the layout.
_FOOTER_CHARACTERS = 2000  # A spreadsheet's summary rows are its last few.
_NUMERIC_TITLE_LINES = 10  # A date or a matrix above the header looks like points.
_NUMBER = re.compile(
    r"\s*[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)\s*(?:#.*)?", re.ASCII | re.I
)
_LINE = re.compile(r"^.+", re.MULTILINE)
_CHARACTER_REPLACEMENTS = (("\r\n", "\n"), ("\r", "\n"), ("\u2212", "-"), ("\xa0", " "))
# These begin with the separator, which a search finds many times faster than the digit before it.
_SPACED_THOUSANDS = re.compile(r"[ \u202f'](?<=\d.)(?=\d{3}[.,]\d)")
_DOTTED_THOUSANDS = re.compile(r"\.(?<=\d.)\d{3},\d")
_COUNT_LINE = re.compile(r"\n[ \t]*(\d{1,12})[ \t]*(?=\n|$)")
_SUMMARY_ROW = re.compile(
    r"\n(?:totals?|summe?|mean|average|median|min|max|minimum|maximum|std\w*)\b.*", re.I
)
_UNDECODED_IN_NUMBER = re.compile(r"\ufffd(?<=\d.)\d{3}")  # A code page's no-break space.
_UNIT_LENGTH_TOLERANCE = 0.02  # Of a normal that is printed to two decimals.


def parse_xyz_text(source: InputFile) -> tuple[Points, list[str | None]]:
    """Return the (n, 3) coordinates, NaN for a row that holds none, and each axis's stated unit or None."""
    # Numbers are ASCII, so a title or a label in another encoding does no harm.
    text, separator = _normalise_text(source.decode_text(errors="replace"))
    if "\0" in text[:2] or _UNDECODED_IN_NUMBER.search(text):
        raise InputError(f"{source.name} is not UTF-8 text; save it as UTF-8.")
    footer_start = max(len(text) - _FOOTER_CHARACTERS, 0)
    if _SUMMARY_ROW.search(text, footer_start):
        text = _SUMMARY_ROW.sub("\n", text)
    sample = [cells for line in _sample_lines(text) if _count_numbers(cells := line.split(separator)) >= 3]
    if not sample:
        raise InputError(f"{source.name} has no rows of three numbers; save a point a row, as x, y and z.")
    column_count = int(np.median([len(cells) for cells in sample]))
    sample = [cells for cells in sample if len(cells) >= column_count]
    first_row_index, start = next(
        (number, line.start())
        for number, line in enumerate(_LINE.finditer(text))
        if len(cells := line[0].split(separator)) >= column_count and _count_numbers(cells) >= 3
    )
    leading_lines = list(
        islice(
            _LINE.finditer(text),
            max(first_row_index - _SAMPLE_LINES, 0),
            first_row_index + _NUMERIC_TITLE_LINES,
        )
    )
    title_lines = [line for line in leading_lines if line.start() < start]
    units: list[str | None] = [None] * 3
    for line in [
        *reversed(title_lines),
        *leading_lines[len(title_lines) :],
    ]:  # The header is the line nearest to the points.
        if _count_numbers(line[0].split(separator)) < 3 and (
            header := find_coordinate_columns(line[0], separator, column_count, source.name)
        ):
            start, columns = line.end(), list(header.indices)
            next_line = _LINE.search(text, start)
            units = find_axis_units(header, next_line[0].split(separator) if next_line else [], source.name)
            if (
                len(header.titles) == column_count - 1
                and min(columns) == 0
                and _starts_with_label(sample, text, start, separator)
            ):
                columns = [column + 1 for column in columns]  # R gives its row names no title.
            break
    else:
        columns = _infer_coordinate_columns(sample, text, start, separator, source.name)
        titles = title_lines[-1][0].split(separator) if title_lines and separator else []
        _check_titles_not_ignored(titles, sample, columns, source.name)
        if [cell.strip() for cell in leading_lines[len(title_lines)][0].split(separator) if cell][:3] == [
            "0",
            "1",
            "2",
        ]:
            start = leading_lines[len(title_lines)].end()  # pandas numbers the columns that have no title.
    if not any(units):
        units = [find_noted_unit((line[0] for line in leading_lines), source.name)] * 3
    points = parse_xyz_rows(text, start, separator, columns, source.name)
    if source.suffix == ".pts":
        _check_declared_counts(text, start, len(points), source.name)
    return points, units


def _check_declared_counts(text: str, start: int, row_count: int, name: str) -> None:
    """Refuse a PTS file with fewer points than its count lines declare. `row_count` is from `start` on."""
    leading, later = (_COUNT_LINE.findall(part) for part in ("\n" + text[:start], text[start:]))
    declared_count, point_count = sum(map(int, leading[-1:] + later)), row_count - len(later)
    if point_count < declared_count:
        raise InputError(
            f"{name} is cut off: it declares {declared_count:,} points and holds {point_count:,}; "
            "copy or export it again, or correct its count."
        )


def _normalise_text(text: str) -> tuple[str, str | None]:
    """Return `text` with LF line ends, decimal points and no quotes, and its separator (None for spaces)."""
    for original, replacement in _CHARACTER_REPLACEMENTS:
        if original[0] in text:  # One character is found much faster than two.
            text = text.replace(original, replacement)
    rows = [line.strip() for line in _sample_lines(text) if len(re.findall(r"\d+", line)) >= 3]

    def matches_most_rows(pattern: str) -> bool:
        return 2 * sum(bool(re.search(pattern, row)) for row in rows) > len(rows)

    separator = next(
        (
            candidate
            for candidate in ";|\t"
            if matches_most_rows(re.escape(candidate) + ".*" + re.escape(candidate))
        ),
        None,
    )
    if (
        separator is None
        and matches_most_rows(",.*,")
        and (matches_most_rows(r'"|,\s') or not matches_most_rows(r"\d\s+[-+]?\d"))
    ):
        separator = ","
    if separator is not None and any('"' in row for row in rows):
        text, separator = _remove_quotes(text, separator), ";"
    if separator is not None and any(_SPACED_THOUSANDS.search(row) for row in rows):
        text = _SPACED_THOUSANDS.sub("", text)
    if separator != "," and "," in text:
        numbers = "\n".join(line for line in _sample_lines(text) if not re.search("[a-df-z]", line, re.I))
        if re.search(r"\d,\d{3}\.\d", numbers) or (re.search(r"\d\.\d", numbers) and "," not in numbers):
            text = text.replace(",", "")  # Thousands.
        elif "," in numbers or not numbers:
            text = (text.replace(".", "") if _DOTTED_THOUSANDS.search(text) else text).replace(",", ".")
    return text, separator


def _remove_quotes(text: str, separator: str) -> str:
    """Return `text` unquoted and semicolon-separated. An unmatched quote affects only its own line."""
    rows = (next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in text.split("\n"))
    return "\n".join(map(";".join, rows))


def _sample_lines(text: str) -> Iterator[str]:
    """Yield about `_SAMPLE_LINES` non-empty lines, evenly spaced through `text`."""
    offset, step = 0, len(text) // _SAMPLE_LINES
    while line := _LINE.search(text, offset):
        yield line[0]
        offset = max(line.end(), offset + step)


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _find_numeric_columns(sample: list[list[str]]) -> list[int]:
    """Return the indices of the columns that hold a number in most rows of `sample`."""
    columns = enumerate(zip(*sample, strict=False))
    return [index for index, cells in columns if 2 * _count_numbers(cells) > len(cells)]


def _infer_coordinate_columns(
    sample: list[list[str]], text: str, start: int, separator: str | None, name: str
) -> list[int]:
    """Return the indices of the first three numeric columns after any label, row index or unit normal."""
    numeric_columns = _find_numeric_columns(sample)
    if len(numeric_columns) < 3:
        raise InputError(f"{name} has no three columns of numbers; add a header that names x, y and z.")
    if (
        separator == ","
        and len(numeric_columns) >= 6
        and not any("." in cell for cells in sample for cell in cells)
    ):
        raise InputError(
            f"{name} may use commas both between columns and as decimal marks; "
            "save it with semicolons, or add a header that names x, y and z."
        )
    if len(numeric_columns) > 3 and _is_row_index_column(numeric_columns[0], sample, text, start, separator):
        numeric_columns = numeric_columns[1:]
    if len(numeric_columns) >= 6 and _is_unit_vector(sample, numeric_columns[:3]):
        numeric_columns = numeric_columns[3:]
    return numeric_columns[:3]


def _starts_with_label(sample: list[list[str]], text: str, start: int, separator: str | None) -> bool:
    """Return whether the first column holds a text label or a row index."""
    return 0 not in _find_numeric_columns(sample) or _is_row_index_column(0, sample, text, start, separator)


def _is_row_index_column(
    index: int, sample: list[list[str]], text: str, start: int, separator: str | None
) -> bool:
    """Return whether column `index` holds integers that rise, or that never repeat beside decimals."""
    leading_lines = [line[0].split(separator) for line in islice(_LINE.finditer(text, start), _SAMPLE_LINES)]
    leading_lines = [cells for cells in leading_lines if len(cells) >= len(sample[0]) - 1]
    values, sampled_values = (_parse_columns(rows, [index])[:, 0] for rows in (leading_lines, sample))
    if 2 * len(values) <= len(leading_lines) or (values % 1).any():
        return False
    if "." in sample[-1][index]:  # Printed like the coordinates, so it must rise throughout.
        return bool((np.diff(values) > 0).all() and (np.diff(sampled_values) > 0).all())
    has_decimals = all((_parse_columns(sample, [index + offset]) % 1).any() for offset in (1, 2, 3))
    return bool((np.diff(values) > 0).all()) or (has_decimals and len(np.unique(values)) == len(values))


def _is_unit_vector(sample: list[list[str]], indices: list[int]) -> bool:
    """Return whether the columns `indices` of `sample` hold vectors of length 1 or 0."""
    lengths = np.linalg.norm(_parse_columns(sample, indices), axis=1)
    lengths = lengths[lengths > 0]
    return len(lengths) > 0 and bool((np.abs(lengths - 1) < _UNIT_LENGTH_TOLERANCE).all())


def _parse_columns(rows: list[list[str]], indices: list[int]) -> Floats:
    """Return the (n, len(indices)) values of the rows that have a finite number in each of those columns."""
    selected = ([cells[index] for index in indices] for cells in rows if len(cells) > max(indices))
    numbers = [
        [float(cell.partition("#")[0]) for cell in cells]
        for cells in selected
        if _count_numbers(cells) == len(indices)
    ]
    values = np.array(numbers).reshape(-1, len(indices))
    return values[np.isfinite(values).all(axis=1)]


def _check_titles_not_ignored(
    titles: list[str], sample: list[list[str]], columns: list[int], name: str
) -> None:
    """Refuse to choose by position among further numeric columns whose titles we do not understand."""
    numeric_columns = _find_numeric_columns(sample)
    is_header = len(titles) > numeric_columns[-1] and all(
        titles[index].strip() for index in numeric_columns[1:]
    )
    if not is_header or _count_numbers(titles):
        return
    if numeric_columns[-1] > columns[-1]:
        raise InputError(
            f"{name} has the columns {', '.join(titles)[:80]!r}; title those of the coordinates x, y and z."
        )
    check_column_order([titles[index] for index in columns], name)
