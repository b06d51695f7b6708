"""Reads a CSV table of binary features."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Literal
from unicodedata import normalize

import numpy as np

from partsight.errors import InputError
from partsight.files.input_file import PathLike, get_input_name
from partsight.files.tables.csv_io import CsvTable, escape_controls, normalise_titles, parse_table, read_text
from partsight.identification.families.family import Families, ObjectSet

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})
LABEL_TITLES = ("family", "label", "class", "part")
NAME_TITLES = ("name", "id", "object", "file", "serial", "")
_TEXT_TITLES = (*LABEL_TITLES, *NAME_TITLES)
_SIGN_BY_WORD = {
    **dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai"), 1),
    **dict.fromkeys(("false", "f", "no", "n", "falsch", "faux"), -1),
    **dict.fromkeys(("", "?", "-", "na", "n/a", "#n/a", "#nv", "nan", "null", "none"), 0),
}
_SIGN_BY_DIGIT = bytes.maketrans(b"01", b"\xff\x01")
_NUMBER = re.compile(r"([01])(?:[.,]0*)?(?:e[+-]?0+)?")


class _SignByteCache(dict[str, int]):
    """A cache from cell text to its sign as a byte; a table has few distinct cells."""

    def convert_row(self, cells: Sequence[str]) -> bytes:
        """Return the signs of `cells` as bytes; raise `KeyError` for a cell that is not a bit."""
        digits = "".join(cells).encode()
        if len(digits) == len(cells) and all(cells) and not digits.translate(None, b"01"):
            return digits.translate(_SIGN_BY_DIGIT)  # Fast path for a row of single digits.
        return bytes(map(self.__getitem__, cells))

    def __missing__(self, cell: str) -> int:
        if (sign := _parse_sign(cell)) is None:
            raise KeyError(cell.strip())
        self[cell] = sign & 0xFF
        return self[cell]


def read_bit_table(
    file: PathLike, *, features_in_rows: bool = False, encoding: str | None = None
) -> ObjectSet:
    """Read the table `file`, with an object in each row, or in each column if `features_in_rows`.

    Under a header, one column may hold labels and another names.
    """
    text, name = read_text(file, encoding), get_input_name(file)
    table = parse_table(text, name, _classify_row, score_sample=_score_sample, transpose=features_in_rows)
    if table is None:
        raise InputError(
            f"{name} has no rows of bits; save an object a row, with 0, 1 or an empty cell for each bit."
        )
    return _parse_objects(table, "column" if features_in_rows else "line")


def align_columns(table: ObjectSet, families: Families, name: str) -> ObjectSet:
    """Return `table` in the column order of `families`; `name` is its file name, for errors.

    Titled columns match by title, and a missing one is unknown. Untitled columns match by position.
    """
    same_size_families = families.select_by_size(None)
    if not same_size_families:
        raise InputError(f"{name} is a table, but the families are of marks; give photos.")
    if table.columns and families.columns:
        if extra := [title for title in table.columns if title not in families.columns]:
            raise InputError(
                f"{name} has a column {escape_controls(extra[0])} that the families lack; rename or drop it."
            )
        index_by_title = {title: index for index, title in enumerate(table.columns)}
        indices = [index_by_title.get(title, -1) for title in families.columns]
        return replace(
            table, signs=np.pad(table.signs, ((0, 0), (0, 1)))[:, indices], columns=families.columns
        )
    if table.signs.shape[1] != (feature_count := len(same_size_families[0].means)):
        raise InputError(
            f"{name} has {table.signs.shape[1]} bits per object, but the families have {feature_count}; "
            "leave a cell empty for each bit that is not known."
        )
    return table


@lru_cache
def _parse_sign(cell: str) -> int | None:
    """Return +1 for a true `cell`, -1 for a false one, 0 for an unknown one, and None for other text."""
    text = cell.strip().lower()
    return 2 * int(number[1]) - 1 if (number := _NUMBER.fullmatch(text)) else _SIGN_BY_WORD.get(text)


def _score_sample(sample: list[list[str]]) -> tuple[bool, int]:
    """Score a delimiter by its `sample` rows: whether they hold bits, then bit cells less other cells.

    The second term rejects the comma for `1,0;0,0`, where it leaves the cell `0;0`.
    """
    signs: list[int | None] = []
    for cells in sample:
        if any(row := list(map(_parse_sign, cells))):
            signs += row
    bit_count = sum(map(bool, signs))
    return bit_count > 0, bit_count - signs.count(None)


def _parse_objects(table: CsvTable, unit: str) -> ObjectSet:
    """Convert the rows of `table` to objects. `unit`, "line" or "column", locates a row in errors."""
    name, header, first = table.name, table.header, next(table.rows)
    titles, width = table.titles, len(header or first[1])
    label_column = next((titles.index(title) for title in LABEL_TITLES if title in titles), None)
    name_column = next((titles.index(title) for title in NAME_TITLES if title in titles), None)
    indices = [index for index in range(width) if not titles or titles[index] not in _TEXT_TITLES]
    columns = tuple(header[index].removeprefix("# ").strip() for index in indices) if titles else ()
    if not indices or len(set(columns)) < len(columns):
        raise InputError(f"{name} needs columns of bits, each with a title of its own; correct its header.")
    is_contiguous = indices[-1] - indices[0] < len(indices)
    get_bit_cells = itemgetter(slice(indices[0], indices[-1] + 1)) if is_contiguous else itemgetter(*indices)
    signs, sign_bytes = bytearray(), _SignByteCache()
    names, labels = [], []
    for line, cells in chain([first], table.rows):
        if cells == header:
            continue
        if len(cells) < width or "".join(cells[width:]).strip():
            raise InputError(f"{name}, {unit} {line} has {len(cells)} cells, not {width}; correct it.")
        try:
            signs += sign_bytes.convert_row(get_bit_cells(cells))
        except KeyError as error:
            raise InputError(
                f"{name}, {unit} {line} holds {escape_controls(error.args[0][:40])}; a bit is 0, 1 or empty, "
                "and a column of text needs the title family or name."
            ) from None
        names.append((name_column is not None and cells[name_column].strip()) or f"{unit} {line}")
        labels.append(None if label_column is None else normalize("NFC", cells[label_column].strip()) or None)
    matrix = np.frombuffer(signs, np.int8).reshape(len(names), -1)
    return ObjectSet(None, matrix, tuple(names), tuple(labels), columns)


def _classify_row(cells: Sequence[str], above: Sequence[str]) -> Literal["data"] | None:
    """Return "data" if `cells` are mostly bits, allowing for the text columns titled in `above`."""
    filled = [text for cell in cells if (text := cell.strip().lower())]
    numbers = [text for text in filled if text.isdecimal()]
    numbered = len(numbers) > 2 and numbers[:3] in (["0", "1", "2"], ["1", "2", "3"])
    if numbered or not {*filled}.isdisjoint(_TEXT_TITLES):
        return None
    text_column_count = sum(title in _TEXT_TITLES for title in normalise_titles(above))
    bit_count = sum(_parse_sign(text) is not None or text.isdecimal() for text in filled)
    return "data" if 2 * bit_count > len(filled) - text_column_count else None
