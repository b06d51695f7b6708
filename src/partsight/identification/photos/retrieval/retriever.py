"""Rank a catalogue's parts for one object in a photo, before any pose is fitted."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from partsight.geons.memory.interface import Recall
from partsight.geons.memory.ranking import convert_to_costs, find_lowest
from partsight.identification.catalogue_view import CatalogueView
from partsight.identification.photos.records import PartPhotoRecords
from partsight.identification.photos.retrieval.candidate_retrieval import ViewQuery
from partsight.identification.photos.retrieval.descriptor_prefilter import (
    INVARIANTS_LAYOUT,
    compute_prefilter_distances,
)
from partsight.identification.photos.retrieval.silhouette_geons import observe_crop
from partsight.identification.photos.retrieval.variant_clusters import VariantClusters
from partsight.identification.photos.verification.hypothesis_pruning import MASK_NORMALISATION
from partsight.identification.photos.verification.object_crop import ObjectCrop
from partsight.identification.photos.verification.pose_prior import CameraPrior
from partsight.imaging.array_types import Floats, Ints

RANKING_LENGTH = 5  # Parts per retrieval ranking: enough to fill the candidate list.
MAX_COMPARED_PARTS = 420  # Bounds the view templates loaded for one object.
MAX_COMPARED_PARTS_WITH_SCALE = 240  # Sizes make the bounds more selective.
PREDICTED_PART_COUNT = 160  # Of the compared parts; the others lead clusters of variants.
MAX_CLUSTERED_PARTS = 20_000  # The compared parts are chosen among this many with the lowest bounds.
RECORD_CACHE_SIZE = 1500  # Parts, at about 0.2 MB each.
MAX_PREFILTERED_PARTS = 30_000  # With a scale, the memory chooses this many for the invariants to rank.
MAX_RECALLED_PARTS = 1500  # Without a scale, the memory ranks only this many, chosen by the invariants.
# Both convert nats to descriptor distance. They are small, as the views are the stronger evidence.
PREFILTER_GEON_WEIGHT, GEON_WEIGHT = 0.003, 0.002


@dataclass(frozen=True, slots=True, eq=False)
class RetrievedViews:
    """The candidate parts for one object."""

    query: ViewQuery
    distances: dict[str, Floats]  # The (masks, views) distances from `query`, by part name.
    rankings: dict[str, list[str]]  # The best parts by source of evidence; the last combines all sources.


class PhotoRetriever:
    """A thread-safe search of the geon `memory` and the view templates of one snapshot of a catalogue."""

    def __init__(self, library: CatalogueView, memory: str) -> None:
        self._names = list(library.names)
        self._memory, self._memory_name = library.get_memory(memory), memory
        self._invariants = library.get_row_table(INVARIANTS_LAYOUT)
        self.get_records = lru_cache(RECORD_CACHE_SIZE)(partial(PartPhotoRecords, library))

    def find_part_indices(self, among: Collection[str] | None) -> Ints:
        """Return the ascending indices of the part names `among`, or of all parts if it is None."""
        if among is None:
            return np.arange(len(self._names))
        allowed_names = set(among)
        return np.flatnonzero([name in allowed_names for name in self._names])

    def retrieve_candidates(
        self, coarse: ObjectCrop, fine: ObjectCrop, prior: CameraPrior, part_indices: Ints
    ) -> RetrievedViews:
        """Return a bounded list of candidates among `part_indices` for the object in both crops."""
        query = ViewQuery.from_crop(coarse, coarse.masks, prior)
        recall = observe_crop(fine, prior.compute_px_per_mm()).observation.run_recall(self._memory)
        return self.rank_parts(query, recall, part_indices)

    def rank_parts(self, query: ViewQuery, recall: Recall, part_indices: Ints) -> RetrievedViews:
        """Return the candidates among `part_indices` for an object's views `query` and geons `recall`."""
        has_scale = query.prior.compute_px_per_mm() is not None
        if has_scale:
            part_indices, geon_costs = _keep_lowest(
                part_indices, self._compute_geon_costs(recall, part_indices), MAX_PREFILTERED_PARTS
            )
            bounds = self._compute_bounds(query, part_indices)
        else:
            part_indices, bounds = _keep_lowest(
                part_indices, self._compute_bounds(query, part_indices), MAX_CLUSTERED_PARTS
            )
            recalled = np.sort(find_lowest(bounds, MAX_RECALLED_PARTS))
            recalled_costs = self._compute_geon_costs(recall, part_indices[recalled])
            geon_costs = np.full(len(bounds), np.median(recalled_costs))
            geon_costs[recalled] = recalled_costs
        priorities = bounds + PREFILTER_GEON_WEIGHT * geon_costs
        pool = find_lowest(priorities, MAX_CLUSTERED_PARTS)
        compared_count = MAX_COMPARED_PARTS_WITH_SCALE if has_scale else MAX_COMPARED_PARTS
        clusters = VariantClusters.from_signatures(
            self._invariants.take_column("signature", part_indices[pool]),
            max(compared_count - PREDICTED_PART_COUNT, 1),
        )
        leader_distances = self._compare_views(query, part_indices[pool[clusters.leaders]])
        others = clusters.select_members(priorities[pool], _combine_views(leader_distances), compared_count)
        all_distances = leader_distances + self._compare_views(query, part_indices[pool[others]])
        positions = np.concatenate([clusters.leaders, others])
        names = [self._names[index] for index in part_indices[pool[positions]]]
        view_distances = dict(zip(names, all_distances, strict=True))
        offsets = GEON_WEIGHT * geon_costs[pool[positions]]
        offsets += clusters.compute_crowding_penalties(positions, _combine_views(all_distances) + offsets)
        distances = {
            name: view_distances[name] + offset for name, offset in zip(names, offsets.tolist(), strict=True)
        }
        rankings = {
            "geons": [self._names[index] for index in part_indices[find_lowest(geon_costs, RANKING_LENGTH)]],
            "views": _rank_parts(view_distances),
            "views and geons": _rank_parts(distances),
        }
        return RetrievedViews(query, distances, rankings)

    def _compare_views(self, query: ViewQuery, part_indices: Ints) -> list[Floats]:
        """Return the (masks, views) distances from `query` to each of `part_indices`."""
        records = [self.get_records(self._names[index]) for index in part_indices]
        return list(map(query.compute_distances, PartPhotoRecords.load_views(records)))

    def _compute_geon_costs(self, recall: Recall, part_indices: Ints) -> Floats:
        return convert_to_costs(recall.compute_log_likelihoods_among(part_indices), self._memory_name)

    def _compute_bounds(self, query: ViewQuery, part_indices: Ints) -> Floats:
        """Return the distance from `query` to each of `part_indices` by invariants, for the nearest mask."""
        return _combine_masks(compute_prefilter_distances(self._invariants, query, part_indices))


def _combine_views(distances: Sequence[Floats]) -> Floats:
    """Return each part's distance to its nearest view and mask, from its (masks, views) `distances`."""
    return _combine_masks(np.array([part_distances.min(axis=1) for part_distances in distances]))


def _combine_masks(distances: Floats) -> Floats:
    """Return each part's distance to the nearest mask, from the (parts, masks) `distances`."""
    by_mask = np.ascontiguousarray(distances.T)  # NumPy is slow over a short last axis.
    return np.asarray((by_mask - MASK_NORMALISATION * by_mask.min(axis=1, keepdims=True)).min(axis=0))


def _keep_lowest(part_indices: Ints, costs: Floats, count: int) -> tuple[Ints, Floats]:
    """Return the `count` of `part_indices` with the lowest `costs`, and those costs, in their order."""
    kept = np.sort(find_lowest(costs, count))
    return part_indices[kept], costs[kept]


def _rank_parts(distances: dict[str, Floats]) -> list[str]:
    """Return the `RANKING_LENGTH` parts with the nearest views in `distances`."""
    return sorted(distances, key=lambda name: distances[name].min())[:RANKING_LENGTH]
