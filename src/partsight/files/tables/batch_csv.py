"""The reader of batch files: a list of part names, or a table with a column of names and one of counts."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Literal

from partsight.errors import InputError
from partsight.files.input_file import InputFile, PathLike, get_input_name
from partsight.files.tables.csv_io import CsvTable, escape_controls, parse_table, read_text, split_list_line

MAX_QUANTITY = 100_000  # Of one part. Each is listed when it is missing.
_NAME_TITLES = ("part", "parts", "part name", "name", "part number", "part no")  # In order of preference.
# In order of preference: beside a quantity, an amount is a price.
_COUNT_TITLES = tuple(
    re.compile(rf"(?:(?:total|order|required|parts?|no of|number of) )?(?:{words})(?: pcs| ea| required)?")
    for words in (
        "quantity|quantities|qty|qnty|menge|anzahl|stückzahl|quantit[éeà]|qt[ée]|cantidad|quantidade|aantal",
        "count|copies|pieces|pcs|stück|stk|(?:no|number) of parts",
        "amount|amt",
    )
)
# Titles of numeric columns that are certainly not counts.
_OTHER_TITLE = re.compile(
    r"\b(?:pos|position|id|index|line|row|(?:item|part|order|drawing) (?:no|number)|item$|rev|revision"
    r"|version|serial|year|price|cost|weight|mass|length|width|height|diameter|thickness|size)\b"
)
_ROW_NUMBER_TITLES = ("", "no", "nr", "number")  # These may also title a count.
_COUNT = re.compile(r"(?:x ?)?([0-9]{1,9})(?:[.,]0{1,2})? ?(?:[x\u00d7]|pcs?\.?|ea|stk\.?)?", re.IGNORECASE)
_IGNORED_LINE = re.compile(r"#.*|sep=.", re.IGNORECASE)  # A comment, or Excel's note of its separator.


def read_batch_file(
    file: PathLike | InputFile, is_part: Callable[[str], bool], encoding: str | None = None
) -> list[str]:
    """Return each part name in `file` as typed, repeated by its count.

    A text that `is_part` accepts is never split or taken for a column title.
    """

    def find_name_column(cells: Sequence[str]) -> int | None:
        titles = list(map(_normalise_title, cells))
        indices = (titles.index(title) for title in _NAME_TITLES if title in titles)
        return next((index for index in indices if not is_part(cells[index].strip())), None)

    def classify_row(cells: list[str], _: list[str]) -> Literal["header"] | None:
        is_comment = cells[0].startswith("#") and (len(cells) == 1 or cells[0].strip() != "#")
        return None if is_comment or find_name_column(cells) is None else "header"

    text = read_text(file, encoding)
    table = parse_table(text, get_input_name(file), classify_row)
    if (
        table
        and not any(map(is_part, table.preamble_cells))
        and (index := find_name_column(table.header)) is not None
    ):
        return list(_expand_table_rows(table, index))
    return list(_parse_name_list(text, is_part))


def _normalise_title(title: str) -> str:
    """Return the words of `title` in lower case, without punctuation."""
    return " ".join(re.findall(r"[^\W_]+", title.lower()))


def _expand_table_rows(table: CsvTable, name_index: int) -> Iterator[str]:
    """Yield the name in column `name_index` of each row of `table`, repeated by the row's count."""
    rows = list(table.rows)
    count_indices = _find_count_column(table)
    if not count_indices:
        _check_no_ignored_counts(table, [cells for _, cells in rows], name_index)
    title, *count_titles = (table.titles[index] for index in [name_index, *count_indices])
    for line, (part, *count) in replace(table, rows=iter(rows)).select_columns([title, *count_titles]):
        count_match = _COUNT.fullmatch("".join(count).strip() or "1")
        if count_match is None or int(count_match[1]) > MAX_QUANTITY:
            raise InputError(
                f"{table.name}, line {line}: the {count_titles[0]} is {escape_controls(count[0][:40])}; "
                f"give a whole number up to {MAX_QUANTITY:,}."
            )
        if part.strip():
            yield from [part.strip()] * int(count_match[1])


def _find_count_column(table: CsvTable) -> list[int]:
    """Return the index of the column of counts as a list, which is empty if there is none."""
    titles = list(map(_normalise_title, table.header))
    for pattern in _COUNT_TITLES:
        indices = [index for index, title in enumerate(titles) if pattern.fullmatch(title)]
        if len(indices) > 1:
            names = " and ".join(repr(table.header[index]) for index in indices)
            raise InputError(f"{table.name}: the columns {names} both give counts; keep one.")
        if indices:
            return indices
    return []


def _check_no_ignored_counts(table: CsvTable, rows: Sequence[Sequence[str]], name_index: int) -> None:
    """Refuse a column of whole numbers whose title does not tell whether they are counts."""
    for index, title in enumerate(map(_normalise_title, table.header)):
        if index == name_index or _OTHER_TITLE.search(title):
            continue
        cells = [cell for row in rows if index < len(row) and (cell := row[index].strip())]
        values = [int(count[1]) for cell in cells if (count := _COUNT.fullmatch(cell))]
        is_row_number = (
            title in _ROW_NUMBER_TITLES
            and index < name_index
            and values[:1] in ([0], [1])
            and all(later == earlier + 1 for earlier, later in pairwise(values))
        )
        if 2 * len(values) >= len(cells) and set(values) - {1} and not is_row_number:
            raise InputError(
                f"{table.name}: column {index + 1}, {table.header[index][:40]!r}, holds numbers that may be "
                "counts; title it quantity if they are, or else delete it."
            )


def _parse_name_list(text: str, is_part: Callable[[str], bool]) -> Iterator[str]:
    """Yield the names in `text`, which has no header. A line that `is_part` accepts is one name."""
    for line in map(str.strip, text.splitlines()):
        if is_part(line):
            yield line
        elif not _IGNORED_LINE.fullmatch(line):
            yield from split_list_line(line)
