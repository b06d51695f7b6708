"""Finds a model's nearest parts, duplicates and mirror images in the catalogue."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from partsight._json import JsonKey, JsonRecord
from partsight.catalogue.snapshot import CatalogueSnapshot
from partsight.geometry.arrays import Floats
from partsight.geometry.mesh.shape_similarity import (
    Relation,
    classify_shape_relation,
    compute_shape_signature,
    compute_signature_distances,
    find_duplicate_candidates,
)
from partsight.geometry.model import Model
from partsight.jobs.parts.indexing import SIGNATURE_LAYOUT

_MAX_VERIFIED_DUPLICATES = 3  # Checking all pairs of a large family of duplicates would take quadratic time.


@dataclass(frozen=True, slots=True)
class SimilarPart(JsonRecord):
    """A catalogue part that resembles a query model."""

    part: str
    difference: float  # Roughly the fraction by which their lengths differ.
    relation: Relation | None

    json_keys = ("part", JsonKey("difference", digits=4), "relation")


def find_similar_parts(snapshot: CatalogueSnapshot, model: Model, count: int) -> list[SimilarPart]:
    """Return the `count` parts most similar to `model`: duplicates, mirror images, then the nearest."""
    if not snapshot.names:
        return []
    query_signature, signatures = (
        compute_shape_signature(model),
        snapshot.get_row_table(SIGNATURE_LAYOUT).take_column("signature"),
    )
    duplicate_rows = find_duplicate_candidates(signatures, query_signature)[:count]
    relations = {
        row: classify_shape_relation(model, snapshot.get_model(snapshot.names[row])) for row in duplicate_rows
    }
    distances = compute_signature_distances(signatures, query_signature)
    relation_ranks = {"duplicate": 0, "mirror image": 1, None: 2}
    rows = sorted(range(len(distances)), key=lambda row: (relation_ranks[relations.get(row)], distances[row]))
    return [
        SimilarPart(snapshot.names[row], float(distances[row]), relations.get(row)) for row in rows[:count]
    ]


class DuplicateFinder:
    """Tracks the catalogue's signatures during an import, to compare each new part with earlier ones."""

    def __init__(self, snapshot: CatalogueSnapshot) -> None:
        self._names = list(snapshot.names)
        self._rows = {name: row for row, name in enumerate(self._names)}
        self._signatures = snapshot.get_row_table(SIGNATURE_LAYOUT).take_column("signature")

    def remove_part(self, name: str) -> None:
        """Exclude the part `name` from later comparisons."""
        if name in self._rows:
            self._signatures[self._rows.pop(name)] = np.inf

    def add_part(self, name: str, new_signature: Floats, load_model: Callable[[str], Model]) -> list[str]:
        """Add the part `name`, and return a note for each earlier part that it duplicates or mirrors."""
        self._append_signature(name, new_signature)
        rows = find_duplicate_candidates(self._signatures[: self._rows[name]], new_signature)[
            :_MAX_VERIFIED_DUPLICATES
        ]
        relations = (
            (other, classify_shape_relation(load_model(name), load_model(other)))
            for other in (self._names[row] for row in rows)
        )
        return [f"{name} is a {kind} of {other}." for other, kind in relations if kind]

    def _append_signature(self, name: str, new_signature: Floats) -> None:
        """Append `new_signature` as the row of the part `name`."""
        row = self._rows[name] = len(self._names)
        if row == len(self._signatures):  # Doubling keeps the total copying linear.
            self._signatures = np.resize(self._signatures, (2 * row + 1, len(new_signature)))
        self._signatures[row] = new_signature
        self._names.append(name)
