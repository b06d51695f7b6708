"""Resolves part names as users type them."""

import difflib
from collections.abc import Collection

from partsight.errors import InputError
from partsight.identification.part_names import PartNameIndex


class PartNameResolver(PartNameIndex):
    """Requires a typed name to match exactly one part."""

    def __init__(self, names: Collection[str]) -> None:
        super().__init__(names)
        self._suggestible_names = names

    def resolve_unique_name(self, name: str) -> str:
        """Return the only part name that `name` matches, or raise `InputError` with suggestions."""
        matches = self.find_matches(name)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(f"{name!r} could be {' or '.join(matches[:5])}; give the full name.")
        suggestions = difflib.get_close_matches(name, self._suggestible_names, n=3)
        remedy = (
            f"did you mean {' or '.join(suggestions)}?" if suggestions else "add its CAD, or check the name."
        )
        raise InputError(f"The catalogue has no part called {name[:120]!r}; {remedy}")
