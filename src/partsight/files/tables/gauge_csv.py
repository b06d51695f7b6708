"""Reads the table of a gauge study."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from partsight.errors import InputError
from partsight.files.input_file import InputFile, PathLike, get_input_name
from partsight.files.tables.csv_io import read_columns

_LABEL_COLUMNS = ("part", "operator", "trial")
_UNIT = re.compile(
    r"[(\[]?(?:[-\N{EN DASH}]|[mc\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}u]?m|in(?:ch)?|deg|°)[)\]]?", re.I
)
_GROUPED_INTEGER = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")  # Or a number with three decimals.
_DIGIT_GROUP_SEPARATOR = re.compile(r"(?<=\d)(?:[\s'](?=\d{3}\b)|,(?=\d{3}\b.*\.)|\.(?=\d{3}\b.*,))")


class GaugeReading(NamedTuple):
    part: str
    operator: str
    trial: str
    value: float  # NaN for an empty cell.


def read_gauge_readings(file: PathLike | InputFile, encoding: str | None = None) -> list[GaugeReading]:
    """Return the rows of a table with the columns `part`, `operator`, `trial` and `value`.

    Labels that differ only in letter case or spaces take their first spelling.
    """
    readings = []
    spellings: dict[tuple[str, str], str] = {}
    for line, cells, value in _read_values(file, _LABEL_COLUMNS, encoding):
        labels = []
        for column, cell in zip(_LABEL_COLUMNS, cells, strict=True):
            label = " ".join(cell.split())
            if not label:
                raise InputError(f"{get_input_name(file)}, line {line} has no {column}; fill it in.")
            labels.append(spellings.setdefault((column, label.casefold()), label))
        part, operator, trial = labels
        readings.append(GaugeReading(part, operator, trial, value))
    return readings


def read_gauge_values(file: PathLike | InputFile, encoding: str | None = None) -> list[float]:
    """Return the filled cells of the column `value`, which are measurements of one part."""
    return [value for _, _, value in _read_values(file, (), encoding) if not math.isnan(value)]


def _read_values(
    file: PathLike | InputFile, label_columns: Sequence[str], encoding: str | None
) -> list[tuple[int, list[str], float]]:
    """Return each row's line number, cells in `label_columns` and value, without a first row of units."""
    rows, name = list(read_columns(file, (*label_columns, "value"), encoding)), get_input_name(file)
    if rows and _UNIT.fullmatch(rows[0][1][-1].strip()) and not any(map(str.isalnum, rows[0][1][:-1])):
        del rows[0]
    texts = [cells[-1].strip().replace("\N{MINUS SIGN}", "-") for _, cells in rows]
    values = [_parse_value(text, name, line) for text, (line, _) in zip(texts, rows, strict=True)]
    # Beside 998, the cell 1,204 may be 1204.
    if any(abs(value) >= 100 and "," not in text for value, text in zip(values, texts, strict=True)):
        for text, (line, _) in zip(texts, rows, strict=True):
            if _GROUPED_INTEGER.fullmatch(text) and abs(_parse_value(text, name, line)) < 100:
                raise InputError(
                    f"{name}, line {line}: the comma in {text!r} may mark thousands or decimals; "
                    "save the values without thousands separators."
                )
    return [(line, cells[:-1], value) for (line, cells), value in zip(rows, values, strict=True)]


def _parse_value(text: str, name: str, line: int) -> float:
    """Return the number in `text`, whose decimal mark is a point or a comma, or NaN if it is empty."""
    if not text:
        return math.nan
    try:
        value = float(_DIGIT_GROUP_SEPARATOR.sub("", text).replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{name}, line {line}: value {text!r} is not a number; correct it.")
    return value
