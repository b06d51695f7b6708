"""The identities of the objects in a pile, each with its own points of the scan."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from partsight._threads import map_in_threads
from partsight.geometry.arrays import Bools, Ints, Points
from partsight.geometry.point_cloud.sampling import sample_indices
from partsight.geometry.point_cloud.support_plane import MIN_SHAPE_POINT_COUNT
from partsight.geometry.pose import apply_pose
from partsight.geometry.scan import Scan
from partsight.identification.catalogue_view import CatalogueView
from partsight.identification.decision import MAX_CANDIDATE_COUNT, build_shape_identity, get_status
from partsight.identification.identity import Identity, PartCandidate
from partsight.identification.scans.piles.proposals import PartTemplate, ProposalIndex
from partsight.identification.scans.piles.range_image import RangeImage
from partsight.identification.scans.piles.search import Pile, PileSearch
from partsight.identification.scans.piles.segments import RangeSegmenter
from partsight.identification.scans.piles.selection import Instance
from partsight.identification.scans.piles.verification import ASSOCIATION_SIZE_FRACTION, compute_tolerance_mm

MAX_INDEXED_PART_COUNT = 120  # Voting time grows with it; from more parts, retrieval selects this many.
RETRIEVAL_SEGMENT_COUNT = 15  # The largest segments each select an equal number.
RETRIEVAL_POINT_COUNT = 600  # Enough for a view descriptor.
CACHED_TEMPLATE_COUNT = 256  # Each may hold a mesh and its BVH.
MIN_UNKNOWN_PIXEL_COUNT = 200  # A smaller unexplained segment is the edge of something hidden.


class PileIdentifier:
    """Identifies touching and overlapping parts of `library`, caching the indexes of recent batches."""

    def __init__(self, library: CatalogueView) -> None:
        load_template = lru_cache(CACHED_TEMPLATE_COUNT)(partial(PartTemplate, library=library))
        self._get_index = lru_cache(2)(lambda names: ProposalIndex([load_template(name) for name in names]))

    def identify(
        self, scan: Scan, names: Sequence[str], retrieve_parts: Callable[[Points, float, int], list[str]]
    ) -> list[Identity]:
        """Return an identity among `names` for each object in `scan`, largest first.

        `retrieve_parts(points, noise_mm, count)` gives the `count` likeliest parts for a segment's points.
        """
        if (pile := Pile.from_scan(scan)) is None:
            return []
        image, segmenter = pile.image, RangeSegmenter(pile.image)
        if len(names) > MAX_INDEXED_PART_COUNT:
            segments = segmenter.find_segments(image.is_foreground)[:RETRIEVAL_SEGMENT_COUNT]
            count = MAX_INDEXED_PART_COUNT // RETRIEVAL_SEGMENT_COUNT
            points = image.points.reshape(-1, 3)
            names = sorted(
                {
                    name
                    for pixels in segments
                    for name in retrieve_parts(points[pixels], image.noise_mm, count)
                }
            )
        instances = PileSearch(image, self._get_index(tuple(names))).find_instances()
        probable = [instance for instance in instances if get_status(instance.candidates) != "unknown"]
        foreground = np.flatnonzero(pile.is_foreground)
        owners = _assign_points(scan.points[foreground], image, probable)
        identities = [
            build_shape_identity(
                instance.candidates,
                notes=(_describe_defect(instance),) if instance.may_be_variant else (),
                may_be_variant=instance.may_be_variant,
                pose=instance.best.pose,
                visible_fraction=instance.best.visible_fraction,
                point_indices=foreground[owners == index],
            )
            for index, instance in enumerate(probable)
        ]
        identities += _list_unknown_objects(scan, foreground[owners < 0], image, segmenter, instances)

        def complete_candidates(identity: Identity) -> Identity:
            """Return `identity` with retrieved parts, at probability 0, after its verified candidates."""
            if len(identity.candidates) == MAX_CANDIDATE_COUNT:
                return identity
            points = scan.points[identity.point_indices][
                sample_indices(identity.point_count, RETRIEVAL_POINT_COUNT)
            ]
            listed = {candidate.part for candidate in identity.candidates}
            retrieved = retrieve_parts(points, image.noise_mm, MAX_CANDIDATE_COUNT)
            others = [PartCandidate(name, 0.0) for name in retrieved if name not in listed]
            return replace(identity, candidates=(*identity.candidates, *others)[:MAX_CANDIDATE_COUNT])

        identities = [identity for identity in identities if identity.point_count >= MIN_SHAPE_POINT_COUNT]
        return sorted(
            map_in_threads(complete_candidates, identities), key=lambda identity: -identity.point_count
        )


def _describe_defect(instance: Instance) -> str:
    """Return a note on why `instance`, which has a local defect, is not identified."""
    return (
        f"The scan fits {instance.best.template.name} except in one region; it may be a damaged one, or a "
        "variant that the catalogue lacks."
    )


def _assign_points(points: Points, image: RangeImage, instances: Sequence[Instance]) -> Ints:
    """Return for each of the (n, 3) `points` the index of the nearest of `instances`, or -1.

    A point at a depth edge of `image` must lie on the surface, since it may be a mixed pixel. A part owns its
    dent or lump, but not a stepped patch, which may be another object.
    """
    pixels = image.find_pixels(points)[0]
    is_at_edge = image.is_depth_edge.ravel()[pixels]
    owners, min_distances = np.full(len(points), -1), np.full(len(points), np.inf)
    for index, instance in enumerate(instances):
        template = instance.best.template
        radius_mm = ASSOCIATION_SIZE_FRACTION * template.samples.size_mm
        cad_points, vertices = apply_pose(instance.best.pose, points), template.model.vertices
        rows = np.flatnonzero(
            (
                (cad_points > vertices.min(axis=0) - radius_mm)
                & (cad_points < vertices.max(axis=0) + radius_mm)
            ).all(axis=1)
        )
        closest = template.surface.find_closest_points(cad_points[rows], max_distance_mm=radius_mm)
        is_nearest = (closest.triangles >= 0) & (closest.distances < min_distances[rows])
        is_nearest &= ~is_at_edge[rows] | (closest.distances < compute_tolerance_mm(template, image))
        owners[rows[is_nearest]], min_distances[rows[is_nearest]] = index, closest.distances[is_nearest]
    for index, instance in enumerate(instances):
        is_in_defect = np.isin(pixels, instance.best.defect)
        if instance.best.is_defect_stepped:
            owners[is_in_defect & (owners == index)] = -1
        else:
            owners[is_in_defect & (owners < 0)] = index
    return owners


def _list_unknown_objects(
    scan: Scan, indices: Ints, image: RangeImage, segmenter: RangeSegmenter, instances: Sequence[Instance]
) -> list[Identity]:
    """Return an unknown identity for each large segment of the unassigned points `indices` of `scan`."""
    pixels, depths = image.find_pixels(scan.points[indices])
    is_unassigned: Bools = np.zeros(image.depth.shape, bool)
    is_unassigned.flat[pixels[depths == image.depth.ravel()[pixels]]] = True
    identities = []
    for segment in segmenter.find_segments(is_unassigned):
        if len(segment) >= MIN_UNKNOWN_PIXEL_COUNT:
            candidates = next(
                (
                    instance.candidates
                    for instance in instances
                    if get_status(instance.candidates) == "unknown"
                    and np.isin(instance.best.inliers, segment).mean() > 1 / 2
                ),
                (),
            )
            identities.append(
                build_shape_identity(candidates, point_indices=indices[np.isin(pixels, segment)])
            )
    return identities
