"""Resolves a typed, registered or marked part name to the catalogue's part names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property

from partsight.files.cad.suffixes import CAD_SUFFIXES
from partsight.files.input_file import get_suffix
from partsight.identification.identity import PartCandidate

_WORD_SEPARATOR = re.compile(r"[\s_\-\u2010-\u2015\u2212]+")  # Word processors turn hyphens into dashes.


class PartNameIndex:
    """A name lookup that ignores letter case, word separators, a CAD suffix and an omitted directory."""

    def __init__(self, part_names: Collection[str]) -> None:
        self._part_names = part_names

    def find_matches(self, typed: str) -> list[str]:
        """Return the known names that `typed` may stand for: only itself if it is one of them."""
        if typed in self._part_names:
            return [typed]
        key = _normalise_name(typed.strip().strip(' \t",;').replace("\\", "/"))
        if key in self._names_by_key or get_suffix(key) not in CAD_SUFFIXES:
            return self._names_by_key.get(key, [])
        path = key.rpartition(".")[0]
        # A file path may start with the imported directory, but must then end in a full part name.
        path_suffixes = (path[index + 1 :] for index, character in enumerate(path) if character == "/")
        full_name_matches = (
            [name for name in self._names_by_key.get(suffix, ()) if _normalise_name(name) == suffix]
            for suffix in path_suffixes
        )
        return self._names_by_key.get(path) or next(filter(None, full_name_matches), [])

    def resolve_name(self, name: str) -> list[str]:
        """Return the known names that `name` may stand for, or `[name]` for a part without CAD."""
        return self.find_matches(name) or [name]

    def resolve_candidates(self, candidates: Iterable[PartCandidate]) -> tuple[PartCandidate, ...]:
        """Return `candidates` under their resolved names, best first; several matches share a probability."""
        probabilities: dict[str, float] = defaultdict(float)
        for candidate in candidates:
            for part in (parts := self.resolve_name(candidate.part)):
                probabilities[part] += candidate.probability / len(parts)
        ranking = sorted(probabilities.items(), key=lambda item: -item[1])
        return tuple(PartCandidate(part, min(probability, 1.0)) for part, probability in ranking)

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        """The part names under their normalised full names and base names."""
        names_by_key: dict[str, list[str]] = {}
        for name in self._part_names:
            for key in {normalised := _normalise_name(name), normalised.rpartition("/")[2]}:
                names_by_key.setdefault(key, []).append(name)
        return names_by_key


def _normalise_name(name: str) -> str:
    """Return the comparison key of `name`. macOS stores accents in file names as combining characters."""
    return _WORD_SEPARATOR.sub(" ", unicodedata.normalize("NFKC", name).casefold())
