"""CSV reading that accepts spreadsheet dialects, and CSV writing that prevents formula injection."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Literal

from partsight.errors import InputError
from partsight.files.input_file import MEGABYTE, InputFile, PathLike, get_input_name, read_input_file

type Row = tuple[int, list[str]]  # A line's number and its cells.
# Given a row's cells and those of the row before it. None is a title or a note above the table.
type RowClassifier = Callable[[list[str], list[str]], Literal["header", "data"] | None]
type SampleScorer = Callable[[list[list[str]]], tuple[int, ...]]  # Higher for a likelier separator.

MAX_TABLE_BYTES = 1000 * MEGABYTE  # Holds a register of 10 million rows of 100 bytes.
SEPARATORS = ",;\t|"
_HEADER_SEARCH_ROWS = 60  # Titles and notes above the header take a few rows, not pages.
# Where the decimal mark is a comma, a spreadsheet starts a cell after each semicolon, even a quoted one.
_FORMULA_START = re.compile(r'(?:^|(?<=;))[\s"]*+[-=+@]')
_LINE_PADDING = re.compile(r"^#? +| +(?=\r|$)", re.MULTILINE)  # NumPy starts a header with "# ".
_LIST_CELL = re.compile(rf'\s*"([^"]*)"|([^{SEPARATORS}]+)')
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")  # Surrogates: undecodable path bytes.
_WORKBOOK_MAGIC_NUMBERS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BYTE_ORDER_MARK, _END_OF_FILE = "\ufeff", "\x1a"


def read_text(file: PathLike | InputFile, encoding: str | None = None) -> str:
    """Decode a text file by its byte order mark, or else as `encoding` (default UTF-8)."""
    source = read_input_file(file, MAX_TABLE_BYTES)
    if source.data.startswith(_WORKBOOK_MAGIC_NUMBERS):
        raise InputError(f"{source.name} is a workbook or an archive, not text; save it as CSV.")
    try:
        text = source.decode_text(encoding=encoding)
    except LookupError:
        raise InputError(f"encoding={encoding!r} is unknown; give one such as cp1252 or mac-roman.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _make_encoding_error(f"{source.name}, line {line}", encoding or error.encoding) from None
    if "\0" in text[:2]:  # UTF-16 without a byte order mark is valid UTF-8 if all its letters are ASCII.
        raise _make_encoding_error(source.name, encoding or "utf-8")
    return text.replace(_BYTE_ORDER_MARK, "").rstrip(_END_OF_FILE)  # Joining files leaves both.


def _make_encoding_error(location: str, encoding: str) -> InputError:
    return InputError(
        f'{location} is not {encoding.upper()} text; save the file as UTF-8 ("CSV UTF-8" in Excel), '
        "or name its encoding with the encoding option, such as cp1252, cp850, mac-roman or utf-16-le."
    )


def split_rows(text: str, separator: str, name: str) -> Iterator[Row]:
    """Yield the first line number and the cells of each non-blank row in `text`, from the file `name`."""
    if separator == " ":
        text = _LINE_PADDING.sub("", text)
    # `StringIO` would take four bytes a character.
    # The added line is an empty row, unless an open quote consumes it.
    lines = chain(io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline=""), ["\n"])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    pending_row: Row = 0, []
    line = 1
    try:
        for row in reader:
            if any(map(str.strip, pending_row[1])):
                yield pending_row
            pending_row, line = (line, row), reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: {error}; check its quotes, or save it as CSV.") from None
    if pending_row[1]:
        raise InputError(f"{name}, line {pending_row[0]} opens a quote that is never closed; close it.")


def split_list_line(line: str) -> list[str]:
    """Return the non-empty cells of a line that has no columns, so that any separator ends a cell."""
    return [cell for quoted, bare in _LIST_CELL.findall(line) if (cell := (quoted or bare).strip())]


@dataclass(frozen=True, slots=True)
class CsvTable:
    """A header and a single-use iterator over the rows below it."""

    name: str
    header: list[str]  # As saved; empty if there is none.
    rows: Iterator[Row]
    preamble_cells: list[str]  # The cells of title rows.

    @property
    def titles(self) -> list[str]:
        return normalise_titles(self.header)

    def select_columns(self, columns: Sequence[str]) -> Iterator[Row]:
        """Yield each row's line number and cells in the lower-case `columns`, skipping repeated headers."""
        if repeated := [column for column in columns if self.titles.count(column) > 1]:
            raise InputError(f"{self.name}: two columns are {repeated[0]}; rename one.")
        column_indices, width = [self.titles.index(column) for column in columns], len(self.titles)
        for line, row in self.rows:
            if len(row) != width:
                if "".join(row[width:]).strip():
                    raise InputError(
                        f"{self.name}, line {line} has more cells than the header; "
                        "put quotes around a value that holds the separator."
                    )
                row += [""] * (width - len(row))
            cells = [row[index] for index in column_indices]
            repeats_header = cells[0].strip().lower() == columns[0] and normalise_titles(cells) == list(
                columns
            )
            if not repeats_header:
                yield line, cells


def parse_table(
    text: str,
    name: str,
    classify_row: RowClassifier,
    *,
    score_sample: SampleScorer | None = None,
    transpose: bool = False,
) -> CsvTable | None:
    """Find the separator, the header and the first data row of a table, or return None.

    The separator is the first with which `classify_row` accepts a row. With `score_sample`, it is the one
    whose first rows score highest, and may be a space. `transpose` exchanges rows and columns first.
    """
    separators = SEPARATORS
    if score_sample:
        separators = max(SEPARATORS + " ", key=lambda separator: score_sample(_sample_rows(text, separator)))
    for separator in separators:
        rows = split_rows(text, separator, name)
        if transpose:
            rows = _transpose_rows(list(rows), name)
        above, previous = list[str](), list[str]()
        for line, cells in islice(rows, _HEADER_SEARCH_ROWS):
            match classify_row(cells, previous):
                case "header":
                    return CsvTable(name, cells, rows, above)
                case "data":  # The previous row is the header, unless it is as short as a title.
                    is_titled = 2 * sum(bool(title.strip()) for title in previous) > len(cells)
                    return CsvTable(name, previous if is_titled else [], chain([(line, cells)], rows), above)
            above += cells
            previous = cells
    return None


def _sample_rows(text: str, separator: str) -> list[list[str]]:
    sample: list[list[str]] = []
    with suppress(InputError):  # It is raised again if this separator is chosen.
        sample.extend(cells for _, cells in islice(split_rows(text, separator, ""), _HEADER_SEARCH_ROWS))
    return sample


def _transpose_rows(rows: list[Row], name: str) -> Iterator[Row]:
    """Yield each column with its number, without the short title rows at the top."""
    width = max((len(cells) for _, cells in rows), default=0)
    rows = rows[next((index for index, (_, cells) in enumerate(rows) if len(cells) == width), 0) :]
    for line, cells in rows:
        if len(cells) != width:
            raise InputError(
                f"{name}, line {line} has {len(cells)} cells, not {width}; add the missing cells."
            )
    for index in range(width):
        yield index + 1, [cells[index] for _, cells in rows]


def normalise_titles(header: Iterable[str]) -> list[str]:
    """Return the cells of `header`, stripped and in lower case."""
    return [title.strip().lower() for title in header]


def read_columns(
    file: PathLike | InputFile, columns: Sequence[str], encoding: str | None = None
) -> Iterator[Row]:
    """Return an iterator over the line number and the cells in `columns` of each data row of `file`."""
    table = parse_table(
        read_text(file, encoding),
        get_input_name(file),
        lambda cells, _: "header" if set(columns) <= set(normalise_titles(cells)) else None,
    )
    if table is None:
        raise InputError(
            f"{get_input_name(file)} has no header row that names {' and '.join(columns)}; add one."
        )
    return table.select_columns(columns)


def escape_controls(text: str) -> str:
    """Return `text` with control characters as hex escapes, since they can act on a terminal or end a row."""
    return _CONTROL_CHARACTER.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", text)


def format_csv_lines(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Yield a CRLF-terminated line for `header` and for each of `rows`, which are consumed lazily.

    No string can run as a formula, whether the file is split at commas, semicolons or tabs.
    Numbers stay numbers and None is an empty cell.
    """
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for row in chain([header], rows):
        writer.writerow(map(_escape_formula, row))
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()


def format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return the lines of `format_csv_lines` as one string."""
    return "".join(format_csv_lines(header, rows))


def _escape_formula(cell: object) -> object:
    """Return a string `cell` with an apostrophe wherever a spreadsheet could start a formula."""
    return _FORMULA_START.sub(r"'\g<0>", escape_controls(cell)) if isinstance(cell, str) else cell
