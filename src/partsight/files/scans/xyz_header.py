"""Finds the coordinate columns and their units in the header of a text scan."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, islice, pairwise

from partsight.errors import InputError
from partsight.files.units import parse_unit

_MAX_GROUPINGS = 5000  # Of a header's words into titles; enough for eight titles, most of two words.
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD = re.compile(r"(?:[^\W\d_]|[?\ufffd])+|\d+")  # A micro sign that was lost leaves ? or U+FFFD.
_POSITION = r"points?|pos|positions?|coord\w*|koord\w*|vertex|vertices|cartesian|location|axis|value"
_POSITION_WORD = re.compile(_POSITION)
_AFFIX = rf"(?:{_POSITION}|act|meas|nom|dev|normal|mm|[ndv])?"
_AFFIXED_AXIS = re.compile(rf"({_AFFIX})([xyz])({_AFFIX})")
_AXIS_BY_SYNONYM = {
    **dict.fromkeys(("easting", "east", "rechtswert"), "x"),
    **dict.fromkeys(("northing", "north", "hochwert"), "y"),
    **dict.fromkeys(("elevation", "elev", "height", "altitude", "höhe"), "z"),
}
_MEASURED_WORD = re.compile(r"act|actual|meas|measured|ist|istwert")
_NOT_MEASURED_WORD = re.compile(
    r"[ndv]|norm|normals?|nom|nominal|soll|sollwert|theo|theoretical|target|ref|reference|cad|dev|deviations?"
    r"|delta|diff|err|error|tol|tolerance|sigma|std|vector|dir|direction|velocity|px|pixels?|origin|sensor"
)
_LINE_PREFIX = re.compile(r"[#/% ]*(?:(?:columns?|fields?|format|variables)\b *[:=]? +)?", re.IGNORECASE)
# A word of a space-separated header. A unit in brackets, and the ID of "Point ID", stay with their title.
_HEADER_WORD = re.compile(
    r'(?:"[^"]*"|(?:point|pt|vertex) (?:id|no|nr|number|name|index)\b\S*|\S+)(?: *[(\[][^)\]]*[)\]])?', re.I
)
_SCALED_UNIT = re.compile(r"[(\[][^)\]]*\d[^)\]]*[^\W\d][)\]]")  # Such as [0.01 mm].
_UNIT_NOTE = re.compile(
    r"(?:(?<![a-z])(?:units?|einheit|unités?)\b\W*(?:(?:are|is|in) )*"
    r"|\b(?:coordinates|values|lengths|dimensions|x\W*y\W*z) (?:are )?(?:in |[(\[]))"
    r"([\w\ufffd]+)[ )\]\"'.]*(?:$|[,;|\t])",
    re.IGNORECASE,
)

type _ColumnGroups = dict[
    frozenset[str], list[list[int]]
]  # By qualifiers: the column indices for x, y and z.


@dataclass(frozen=True, slots=True)
class CoordinateColumns:
    indices: tuple[int, ...]  # Of x, y and z.
    titles: tuple[str, ...]  # Of all columns.


@dataclass(frozen=True, slots=True)
class _ParsedTitle:
    axes: tuple[str, ...]  # A coordinate's title has exactly one.
    qualifiers: frozenset[str]  # Such as "actual" or "normal".
    is_synonym: bool  # "Height" is z only if no column is titled z.


def find_coordinate_columns(
    line: str, separator: str | None, column_count: int, name: str
) -> CoordinateColumns | None:
    """Return the columns of the measured x, y and z if `line` is a header that names them, else None.

    `separator` is None for spaces, which may then also stand within a title.
    """
    line = _LINE_PREFIX.sub("", line, count=1)
    groupings = [tuple(line.split(separator))] if separator else _group_words(line, column_count)
    candidates = [(titles, groups) for titles in groupings if (groups := _group_columns(titles))]
    max_group_count = max((len(groups) for _, groups in candidates), default=0)
    choices = {
        _choose_group(groups, line, name): titles
        for titles, groups in candidates
        if len(groups) == max_group_count
    }
    if len(choices) > 1:
        raise InputError(
            f"{name} has {column_count} columns, and its header {line[:80]!r} does not show which title "
            "belongs to which; give each column a title without spaces."
        )
    return next((CoordinateColumns(*choice) for choice in choices.items()), None)


def check_column_order(titles: Sequence[str], name: str) -> None:
    """Refuse three columns that were taken as x, y and z by position if `titles` contradict that."""
    for axis, title in zip("xyz", titles, strict=True):
        if _parse_title(title).axes not in ((), (axis,)):
            raise InputError(
                f"{name} has the title {title[:40]!r} where {axis} is expected; title x, y and z."
            )


def find_axis_units(columns: CoordinateColumns, next_cells: Sequence[str], name: str) -> list[str | None]:
    """Return the unit of x, y and z, from their titles or else from `next_cells`, the row below those."""
    return [
        _parse_title_unit(columns.titles[index], name)
        or _parse_title_unit("".join(next_cells[index : index + 1]), name, is_unit_row=True)
        for index in columns.indices
    ]


def find_noted_unit(lines: Iterable[str], name: str) -> str | None:
    """Return the unit that a line such as `# Units: inches` states, or None."""
    words = [note[1] for line in lines for note in _UNIT_NOTE.finditer(line.strip())]
    units = {unit for word in words if (unit := _parse_legible_unit(word, name))}
    if len(units) > 1:
        raise InputError(
            f"{name} states the units {' and '.join(sorted(units))}; put each in a title, such as x [mm]."
        )
    return next(iter(units), None)


def _group_words(line: str, column_count: int) -> Iterator[tuple[str, ...]]:
    """Yield each way to join adjacent words into `column_count` titles that name at most one axis each."""
    words = _HEADER_WORD.findall(line)
    if sum(len(_parse_title(word).axes) for word in words) < 3:
        return
    if len(words) <= column_count:
        yield tuple(words)
        return
    for cuts in islice(combinations(range(1, len(words)), column_count - 1), _MAX_GROUPINGS):
        titles = tuple(" ".join(words[start:end]) for start, end in pairwise((0, *cuts, len(words))))
        if all(len(_parse_title(title).axes) <= 1 for title in titles):
            yield titles


def _group_columns(titles: Sequence[str]) -> _ColumnGroups:
    """Return the sets of columns whose titles differ only in their axis and cover x, y and z."""
    indices: dict[tuple[frozenset[str], str, bool], list[int]] = defaultdict(list)
    for index, title in enumerate(map(_parse_title, titles)):
        if len(title.axes) == 1:
            indices[title.qualifiers, title.axes[0], title.is_synonym].append(index)
    groups = {
        qualifiers: [indices[qualifiers, axis, False] or indices[qualifiers, axis, True] for axis in "xyz"]
        for qualifiers in {key[0] for key in indices}
    }
    return {qualifiers: group for qualifiers, group in groups.items() if all(group)}


def _choose_group(groups: _ColumnGroups, line: str, name: str) -> tuple[int, ...]:
    """Prefer columns that are called measured, then unqualified ones. Never take normals or nominals."""
    usable = [words for words in groups if not any(map(_NOT_MEASURED_WORD.fullmatch, words))]
    best = (
        [words for words in usable if any(map(_MEASURED_WORD.fullmatch, words))]
        or [words for words in usable if not words]
        or usable
    )
    if len(best) != 1 or any(len(indices) > 1 for indices in groups[best[0]]):
        raise InputError(
            f"{name} has {'several sets of' if best else 'no'} measured coordinates in its header "
            f"{line[:80]!r}; title the measured columns, and no others, x, y and z."
        )
    return tuple(index for (index,) in groups[best[0]])


def _split_words(title: str) -> list[str]:
    """Return the lower-case words of `title`, splitting camel case and affixed axes such as `posx`."""
    words: list[str] = []
    for word in _WORD.findall(_CAMEL_CASE_BOUNDARY.sub(" ", title).lower()):
        affixed = _AFFIXED_AXIS.fullmatch(word)
        words += filter(None, affixed.groups()) if affixed else [word]
    return words


@lru_cache(maxsize=1024)
def _parse_title(title: str) -> _ParsedTitle:
    """Return the axes that the column `title` names and its other significant words, ignoring units."""
    words = [word for word in _split_words(title) if not (parse_unit(word) or _is_illegible_unit(word))]
    if len(words) == 2 and words[1] in ("0", "1", "2"):  # A vector's component, as in ParaView's Points:0.
        axis = "xyz"[int(words[1])]
        if _POSITION_WORD.fullmatch(words[0]):
            return _ParsedTitle((axis,), frozenset({"measured"}), is_synonym=False)
        if _NOT_MEASURED_WORD.fullmatch(words[0]):
            return _ParsedTitle((axis,), frozenset(words[:1]), is_synonym=False)
    letters = tuple(word for word in words if word in ("x", "y", "z"))
    synonyms = tuple(_AXIS_BY_SYNONYM[word] for word in words if word in _AXIS_BY_SYNONYM)
    others = {*words} - {*letters, *_AXIS_BY_SYNONYM}
    qualifiers = frozenset(word for word in others if not _POSITION_WORD.fullmatch(word))
    return _ParsedTitle(letters or synonyms, qualifiers, is_synonym=not letters)


def _parse_title_unit(title: str, name: str, *, is_unit_row: bool = False) -> str | None:
    """Return the unit in `title`, or None. With `is_unit_row`, `title` must hold nothing else."""
    words = _split_words(title)
    if is_unit_row and len(words) != 1:
        return None
    units = [unit for word in words if (unit := _parse_legible_unit(word, name))]
    if units and _SCALED_UNIT.search(title):
        raise InputError(f"{name} has a scaled unit in the title {title[:40]!r}; export it in a plain unit.")
    return units[-1] if units else None  # The last, since "x in mm" is not in inches.


def _is_illegible_unit(word: str) -> bool:
    return re.fullmatch(r"[?\ufffd]+m", word) is not None


def _parse_legible_unit(word: str, name: str) -> str | None:
    """Return the unit that `word` spells, or None. Raise `InputError` if its prefix was not decodable."""
    if _is_illegible_unit(word):
        raise InputError(
            f"{name} states a unit, {word!r}, that is not UTF-8 text; save the file as UTF-8, "
            "or write um for micrometres."
        )
    return parse_unit(word)
