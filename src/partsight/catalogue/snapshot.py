"""A consistent view of the catalogue's parts at one generation, whose records are loaded lazily."""

import hashlib
import threading
from collections.abc import ItemsView, Iterator, Mapping, Sequence, ValuesView
from functools import cached_property
from typing import Any

import numpy as np

from partsight.catalogue.index_store import IndexStore, RowKeys
from partsight.catalogue.memory_cache import MemoryCache
from partsight.catalogue.part_store import PartRevision, PartStore
from partsight.catalogue.record_cache import GEONS_KIND, RecordCache
from partsight.geometry.arrays import Arrays, Ints
from partsight.geometry.model import Model
from partsight.geometry.row_table import RowLayout, RowTable
from partsight.geons.geon import Decomposition
from partsight.geons.memory.interface import GeonMemory
from partsight.geons.memory.structural.memory import StructuralMemory
from partsight.geons.memory.structural.tables import ROW_VERSION, build_part_row

GEON_LAYOUT = RowLayout(GEONS_KIND, ROW_VERSION, build_part_row)


class CatalogueSnapshot:
    """The thread-safe implementation of the catalogue view that identification uses."""

    def __init__(self, store: PartStore, previous: CatalogueSnapshot | None = None) -> None:
        """List the current parts of `store`, sharing the caches of the `previous` snapshot."""
        self.store = store
        # Read first, so that a concurrent change is detected later.
        self.generation = store.read_generation()
        self._listing = store.list_current_keys()
        self.names = self._listing.names
        self._keys_by_name = dict(zip(self.names, self._listing.keys, strict=True))
        self.parts: Mapping[str, PartRevision] = _LazyParts(store, self._keys_by_name)
        self.records: RecordCache = previous.records if previous else RecordCache(store)
        self._indexes: IndexStore = previous._indexes if previous else store.open_index_store()
        self._memories: MemoryCache = previous._memories if previous else MemoryCache(store, self.records)
        self._tables: dict[RowLayout, RowTable] = {}

    def list_parts_of_other_versions(self, derived_version: str) -> list[PartRevision]:
        """Return the parts whose records do not have `derived_version`, without loading the others."""
        versions = zip(self._listing.keys, self._listing.derived_versions, strict=True)
        return self.store.read_revisions([key for key, version in versions if version != derived_version])

    def list_names_with_suffix(self, suffix: str) -> list[str]:
        """Return the names of the parts whose `source_suffix` is `suffix`."""
        keys = self.store.read_keys_with_suffix(suffix)
        return [name for name, key in self._keys_by_name.items() if key in keys] if keys else []

    def get_model(self, name: str) -> Model:
        return self.records.get_model(self.parts[name])

    def get_geons(self, name: str) -> Decomposition:
        return self.records.get_geons(self.parts[name])

    def get_record(self, name: str, kind: str) -> Arrays:
        """Return the arrays in the record `kind` of the part `name`."""
        return self.records.get_record(self.parts[name], kind)

    def read_records(self, names: Sequence[str], kind: str) -> Iterator[Any]:
        """Return an iterator over the decoded record `kind` of each of the parts `names`."""
        return self.records.read_records([self._keys_by_name[name] for name in names], kind)

    def get_row_table(self, layout: RowLayout) -> RowTable:
        """Return the rows of `layout` along `names`, deriving only those that the stored index lacks."""

        def read_rows(indices: Ints) -> Iterator[Arrays]:
            keys = [self._listing.keys[index] for index in indices.tolist()]
            return map(layout.extract_row, self.records.read_records(keys, layout.kind))

        if layout not in self._tables:
            is_current = self.store.read_generation() == self.generation
            self._tables[layout] = self._indexes.load_table(
                layout, self._row_keys, read_rows, is_current=is_current
            )
        return self._tables[layout]

    def get_memory(self, name: str) -> GeonMemory:
        """Return the geon memory called `name`, which holds all parts."""
        if name == "structural":
            return self._structural_memory
        return self._memories.get_memory(name, self._listing)

    @cached_property
    def _structural_memory(self) -> GeonMemory:
        return StructuralMemory(self.names, self.get_row_table(GEON_LAYOUT))

    @cached_property
    def _row_keys(self) -> RowKeys:
        """The 64-bit hash of each part's fingerprint. A collision among a million parts has odds of 3e-8."""
        digests = (
            hashlib.blake2s(text.encode(), digest_size=8).digest() for text in self._listing.fingerprints
        )
        return np.frombuffer(b"".join(digests), np.uint64)


class _LazyParts(Mapping[str, PartRevision]):
    """The revisions `keys_by_name` of `store`, read on first use: a job needs few of a large catalogue's."""

    def __init__(self, store: PartStore, keys_by_name: dict[str, int]) -> None:
        self._store, self._keys_by_name = store, keys_by_name
        self._loaded: dict[str, PartRevision] = {}
        self._lock = threading.Lock()

    def __getitem__(self, name: str) -> PartRevision:
        if name not in self._loaded:
            self._load_parts([name])
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._keys_by_name

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys_by_name)

    def __len__(self) -> int:
        return len(self._keys_by_name)

    def values(self) -> ValuesView[PartRevision]:
        self._load_parts(list(self))
        return super().values()

    def items(self) -> ItemsView[str, PartRevision]:
        self._load_parts(list(self))
        return super().items()

    def _load_parts(self, names: list[str]) -> None:
        with self._lock:
            keys = [self._keys_by_name[name] for name in names if name not in self._loaded]
            self._loaded.update((part.name, part) for part in self._store.read_revisions(keys))
