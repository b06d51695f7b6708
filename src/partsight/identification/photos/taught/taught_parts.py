"""The parts of a catalogue that were taught from photos, which bypass the retrieval of CAD views."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from partsight.files.images.taught_photos import TAUGHT_PHOTOS_SUFFIX
from partsight.identification.catalogue_view import CatalogueView
from partsight.identification.photos.retrieval.candidate_retrieval import ViewQuery
from partsight.identification.photos.taught.records import TAUGHT_RECORD, TaughtRecords
from partsight.imaging.array_types import Floats, Ints


@dataclass(frozen=True, slots=True, eq=False)
class CandidateParts:
    """The parts that an object may be."""

    cad_indices: Ints  # Into the catalogue's names.
    taught_names: Sequence[str]

    @property
    def count(self) -> int:
        return len(self.cad_indices) + len(self.taught_names)


class TaughtParts:
    """The `records` of each taught part of `library`, by name."""

    def __init__(self, library: CatalogueView) -> None:
        names = library.list_names_with_suffix(TAUGHT_PHOTOS_SUFFIX)
        stored = library.read_records(names, TAUGHT_RECORD)
        self.records = dict(zip(names, map(TaughtRecords.from_arrays, stored), strict=True))
        self._names = library.names
        self._is_taught = np.array([name in self.records for name in self._names], bool)

    def select_candidates(self, part_indices: Ints) -> CandidateParts:
        """Divide `part_indices` into the parts that have CAD and those that were taught."""
        is_taught = self._is_taught[part_indices]
        return CandidateParts(
            part_indices[~is_taught], [self._names[index] for index in part_indices[is_taught]]
        )

    def compute_distances(self, query: ViewQuery, names: Sequence[str]) -> dict[str, Floats]:
        """Return the (masks, views) descriptor distances from `query` to each of the taught parts `names`."""
        unscaled_query = replace(query, prior=replace(query.prior, scale_plane=None))
        return {
            name: (query if self.records[name].has_scale else unscaled_query).compute_distances(
                self.records[name].views
            )
            for name in names
        }
