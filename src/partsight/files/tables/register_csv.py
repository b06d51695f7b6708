"""The reader of CSV files of issued marks. It reverses or reports what spreadsheets do to serial numbers."""

import re
import unicodedata
from collections.abc import Callable
from itertools import islice
from operator import countOf

from partsight.errors import InputError
from partsight.files.input_file import InputFile
from partsight.files.tables.csv_io import escape_controls, read_columns

MAX_ROWS = 10_000_000  # A file is checked as a whole, in about 300 bytes of memory a row.
MAX_CELL_BYTES = 2000  # PostgreSQL indexes no more than 2,704.
_TEXT_ESCAPE = re.compile(r"""="(.*)"|'([-+=@0-9].*)""", re.DOTALL)
_SCIENTIFIC_NOTATION = re.compile(r"[0-9](?:[.,][0-9]+)?[Ee]\+[0-9]{2,3}")
_FORMULA_ERROR = re.compile(r"#(?:N/A|NV|NAME\?|[A-Z]+(?:/0)?!)")
_MIN_RUN_LENGTH = 3  # Consecutive rows of one part that make the next row likely to have that part too.


def read_register_csv(
    source: InputFile, normalise_payload: Callable[[str], str], encoding: str | None = None
) -> dict[bytes, str]:
    """Return the part name for each UTF-8 payload in the columns `payload` and `part` of `source`.

    `normalise_payload` converts a payload to its canonical form. `encoding` applies without a byte order
    mark.
    """
    part_by_payload: dict[bytes, str] = {}
    name_by_cell: dict[str, str] = {}
    for line, (payload_cell, part_cell) in read_columns(source, ("payload", "part"), encoding):
        try:
            payload = _validate_cell(normalise_payload(_remove_text_escape(payload_cell)), "payload").encode()
            part = name_by_cell.get(part_cell) or name_by_cell.setdefault(
                part_cell, _parse_part_name(part_cell)
            )
            if (previous_part := part_by_payload.setdefault(payload, part)) != part:
                raise InputError(
                    f"{format_payload(payload)} is given to both {previous_part} and {part}; "
                    "correct one of them."
                )
        except InputError as error:
            raise InputError(f"{source.name}, line {line}: {error}") from None
        if len(part_by_payload) > MAX_ROWS:
            raise InputError(f"{source.name} has over {MAX_ROWS:,} rows; split it into several files.")
    if not source.data.rstrip(b"\0").endswith((b"\n", b"\r")):
        _check_not_truncated(part_by_payload, source.name)
    return part_by_payload


def _check_not_truncated(part_by_payload: dict[bytes, str], name: str) -> None:
    """Raise `InputError` if the last part name looks truncated, such as `bracket` after `bracket-left`."""
    if len(part_by_payload) > _MIN_RUN_LENGTH:
        last, *run = islice(reversed(part_by_payload.values()), _MIN_RUN_LENGTH + 1)
        if len(set(run)) == 1 and run[0].startswith(last) and countOf(part_by_payload.values(), last) == 1:
            raise InputError(
                f"{name} seems to be cut off, since it ends with {last} after rows of {run[0]}; "
                "copy it again, or end its last line."
            )


def format_payload(payload: bytes) -> str:
    """Return a phrase that quotes the UTF-8 `payload` in an error message."""
    return f"the payload {escape_controls(payload.decode())}"


def normalise_part_name(name: str) -> str:
    """Return `name` in Unicode NFC, so that composed and decomposed accents give the same part."""
    return unicodedata.normalize("NFC", name)


def _parse_part_name(cell: str) -> str:
    """Return the normalised part name in `cell`, or raise `InputError`."""
    name = _validate_cell(normalise_part_name(_remove_text_escape(cell).strip()), "part")
    if escape_controls(name) != name:
        raise InputError(
            f"the part {escape_controls(name[:60])} holds a control character; check the row's quotes."
        )
    return name


def _remove_text_escape(cell: str) -> str:
    """Return `cell` without the `="007"` or `'007` syntax that marks a number as text in a spreadsheet."""
    match = _TEXT_ESCAPE.fullmatch(cell)
    return (match[1] or match[2] or "") if match else cell


def _validate_cell(text: str, column: str) -> str:
    """Return `text` from `column`, unless it is empty, too long, a rounded number or a formula error."""
    if not text:
        raise InputError(f"the {column} is empty; fill it in or delete the row.")
    if _SCIENTIFIC_NOTATION.fullmatch(text):
        raise InputError(
            f"a spreadsheet has rounded the {column} to {text}; format the column as text and fill it again."
        )
    if text[0] == "#" and _FORMULA_ERROR.fullmatch(text):
        raise InputError(f"the {column} is a spreadsheet's error, {text}; correct its formula.")
    if len(text.encode()) > MAX_CELL_BYTES:
        raise InputError(
            f"the {column} is over the limit of {MAX_CELL_BYTES:,} bytes; check the row's quotes."
        )
    return text
