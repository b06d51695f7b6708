"""Edits to the TOML text of a part's limits. Comments and the layout of other entries are kept."""

from collections.abc import Iterator, Mapping
from typing import Any

import tomlkit

from partsight.errors import InputError
from partsight.inspection.characteristics.characteristic import Characteristic
from partsight.inspection.characteristics.limits_drawing import EntryResolver
from partsight.inspection.characteristics.limits_entries import (
    FeatureLimits,
    lowercase_keys,
    parse_feature_limits,
)
from partsight.inspection.characteristics.limits_file import parse_limits
from partsight.inspection.characteristics.limits_writer import format_entry
from partsight.inspection.characteristics.tolerance_assignment import FeatureTolerances
from partsight.inspection.features.nominal import NominalModel

_SELECTOR_KEYS = {"name", "at"}


class LimitsEditor:
    """Applies one edit to `toml`, the limits of `nominal`. `source` names them in error messages.

    Each method returns the edited text, which the caller must validate. An instance serves one edit.
    """

    def __init__(self, nominal: NominalModel, toml: str, source: str) -> None:
        self._nominal, self._source = nominal, source
        self._limits = parse_limits(toml=toml, source=source)
        self._resolver = EntryResolver(nominal, source)
        self._document = tomlkit.parse(toml)

    def add_entry(self, table: dict[str, Any]) -> str:
        """Append the `[[feature]]` `table`. It replaces a datum of its letter and equivalent tolerances."""
        added = parse_feature_limits(table, self._source, 1.0)
        if added.datum:
            self._delete_datum(added.datum)
        self._delete_characteristics({_get_identity(item) for item in self._resolver.resolve_entry(added)})
        return f"{self._format_document().rstrip()}\n\n{format_entry(table)}".lstrip()

    def remove_characteristic(self, number: int) -> str:
        """Delete the characteristic `number`, or add it to the top-level `ignore` if the CAD file has it."""
        drawing = FeatureTolerances(self._nominal, self._limits).drawing
        item = next((item for item in drawing.characteristics if item.number == number), None)
        if item is None:
            raise InputError(f"{self._source}: no stated characteristic has the number {number}.")
        if item.source == "step":
            self._document[self._find_key(self._document, "ignore")] = [*self._limits.ignored_numbers, number]
        elif item.features:
            self._delete_characteristics({_get_identity(item)})
        else:
            del self._document[self._find_key(self._document, "surface_profile")]
        return self._format_document()

    def remove_datum(self, label: str) -> str:
        """Delete the definition of the datum `label`."""
        if not self._delete_datum(label):
            raise InputError(
                f"{self._source} does not define datum {label}; give its letter to another face."
            )
        return self._format_document()

    def remove_ignore(self, name: str) -> str:
        """Remove the feature `name` from the entries that ignore it."""
        for entry, table in self._iterate_entries():
            if not entry.is_ignored or entry.ignored_radius_mm is not None:
                continue
            names = [self._resolver.resolve_selector(selector, None).name for selector in entry.selectors]
            if set(names) == {name}:
                del table[self._find_key(table, "ignore")]
            elif name in names:
                del table[self._find_key(table, "name" if "name" in self._normalise(table) else "at")][
                    names.index(name)
                ]
        return self._format_document()

    def _delete_datum(self, label: str) -> bool:
        """Delete each definition of the datum `label`, and return whether there was one."""
        tables = [table for entry, table in self._iterate_entries() if entry.datum == label]
        for table in tables:
            for key in ("datum", "target"):
                table.pop(self._find_key(table, key), None)
        return bool(tables)

    def _delete_characteristics(self, identities: set[tuple[object, ...]]) -> None:
        """Delete each value that states a characteristic whose `_get_identity` is in `identities`."""
        for entry, table in self._iterate_entries():
            resolved = list(self._resolver.resolve_entry(entry))
            for key in dict.fromkeys(item.label for item in entry.characteristics):
                items = [item for item in resolved if item.label.startswith(f"{key} of ")]
                indices = [index for index, item in enumerate(items) if _get_identity(item) in identities]
                if indices and len(indices) == len(items):
                    del table[self._find_key(table, key)]
                elif indices and items[0].zone:  # A list of tolerances of one type.
                    for index in reversed(indices):
                        del table[self._find_key(table, key)][index]
                elif indices:
                    raise InputError(
                        f"{self._source}: {items[indices[0]].label} shares its entry with other features; "
                        "edit the text of that entry."
                    )

    def _iterate_entries(self) -> Iterator[tuple[FeatureLimits, Any]]:
        """Yield each parsed entry with its editable table."""
        yield from zip(self._limits.features, self._get_tables(), strict=True)

    def _get_tables(self) -> Any:
        return self._document.get(self._find_key(self._document, "feature"), [])

    def _format_document(self) -> str:
        """Return the document's text, without the entries that have only a selector left."""
        tables = self._get_tables()
        for index in reversed(range(len(tables))):
            if self._normalise(tables[index]).keys() <= _SELECTOR_KEYS:
                del tables[index]
        if not tables:  # It would be written as `feature = []`, which no later entry can extend.
            self._document.pop(self._find_key(self._document, "feature"), None)
        return self._document.as_string()

    def _normalise(self, table: Mapping[str, Any]) -> dict[str, str]:
        """Map each normalised key of `table` to its spelling there."""
        return lowercase_keys({key: key for key in table}, self._source)

    def _find_key(self, table: Mapping[str, Any], key: str) -> str:
        """Return the spelling of `key` in `table`, or `key` if it is absent."""
        return self._normalise(table).get(key, key)


def _get_identity(item: Characteristic) -> tuple[object, ...]:
    """Return a key that is equal for two characteristics that cannot both apply."""
    variant = (item.zone.unit_length_mm, item.zone.direction) if item.zone else (None, None)
    return item.type, item.faces, item.datum_labels, item.is_lower_segment, variant
