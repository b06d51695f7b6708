"""The read-only interface through which identification accesses the catalogue."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from partsight.geometry.arrays import Arrays
from partsight.geometry.model import Model
from partsight.geometry.row_table import RowLayout, RowTable
from partsight.geons.geon import Decomposition
from partsight.geons.memory.interface import GeonMemory


class CatalogueView(Protocol):
    """An immutable snapshot of the parts. Returned values are cached and shared; do not modify them."""

    @property
    def names(self) -> Sequence[str]: ...

    def list_names_with_suffix(self, suffix: str) -> list[str]:
        """Return the names of the parts whose source file has `suffix`."""

    def get_model(self, name: str) -> Model:
        """Return the mesh of the part `name`."""

    def get_geons(self, name: str) -> Decomposition:
        """Return the geon decomposition of the part `name`."""

    def get_record(self, name: str, kind: str) -> Arrays:
        """Return the index record of type `kind` that was computed when the part `name` was added."""

    def read_records(self, names: Sequence[str], kind: str) -> Iterator[Arrays]:
        """Yield the `kind` record of each of `names` from one batched read, bypassing the cache."""

    def get_row_table(self, layout: RowLayout) -> RowTable:
        """Return the index that has a row of `layout` for each of `names`."""

    def get_memory(self, name: str) -> GeonMemory:
        """Return the geon memory of type `name`, which holds the parts in the order of `names`."""
