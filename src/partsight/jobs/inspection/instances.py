"""Inspects each object in a scan of several parts.

Material where two objects meet may belong to either. So a part passes only with all of that material, and
fails only without any of it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Points
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.point_cloud.sampling import build_kd_tree
from partsight.geometry.pose import apply_pose
from partsight.geometry.scan import Scan
from partsight.identification.identity import Identity
from partsight.inspection.measurement.part_isolation import (
    CROP_MARGIN,
    MAX_LINK_DISTANCE,
    MIN_POINT_COUNT,
    NOISE_SIGMAS,
)
from partsight.inspection.result import Inspection
from partsight.jobs.identification import ObjectIdentifier
from partsight.jobs.inspection.part_selection import select_part_from_scan
from partsight.jobs.inspection.pipeline import InspectionOptions, load_catalogue_specification
from partsight.jobs.inspection.scan_inputs import ScanInputs, add_tags, load_setup_scans
from partsight.jobs.parts.name_resolver import PartNameResolver

MIN_CONTACT_POINT_COUNT = 8  # Fewer foreign points beside a part are outliers.
CONTACT_REASON = (
    "Something that touches the part is either excess material or another object; scan the part by itself."
)


def inspect_instances(
    identifier: ObjectIdentifier, file: ScanInputs, options: InspectionOptions
) -> list[Inspection]:
    """Return a result for each object in the scan `file`, largest first; one `incomplete` if it has none."""
    (scan,) = load_setup_scans(file, options.units, merge=False)
    resolver = PartNameResolver(identifier.snapshot.parts)
    among = None if options.part is None else [resolver.resolve_unique_name(options.part)]
    identities = identifier.identify_scan(scan, among)
    inspector = InstanceInspector(identifier, scan, identities, options)
    results = [inspector.inspect_instance(index) for index in range(len(identities))] or [
        Inspection.from_unidentified_scan(f"{scan.name} shows no object.", scan.name)
    ]
    return [add_tags(result, None, options.operator, options.trial) for result in results]


class InstanceInspector:
    """Divides the points of `scan` among its `identities`, and inspects each."""

    def __init__(
        self,
        identifier: ObjectIdentifier,
        scan: Scan,
        identities: Sequence[Identity],
        options: InspectionOptions,
    ) -> None:
        self._scan, self._identities, self._options = scan, identities, options
        self._specifications = {
            index: load_catalogue_specification(identifier, identity.candidates[0].part)
            for index, identity in enumerate(identities)
            # With `part`, the user resolves the doubt that a defect raises.
            if identity.status == "identified"
            or identity.may_be_variant
            or (identity.status == "ambiguous" and options.part is not None)
        }
        self._owners = np.full(len(scan.points), -1)
        for index, identity in enumerate(identities):
            self._owners[identity.point_indices] = index
        self._exclusive_results: dict[int, Inspection] = {}

    def inspect_instance(self, index: int) -> Inspection:
        """Return the result of the object `index`, which is `incomplete` unless it has a part."""
        identity, own_points = self._identities[index], self._scan.points[self._owners == index]
        if index not in self._specifications:
            reason = select_part_from_scan([identity], self._scan.name).reason
            result = Inspection.from_unidentified_scan(reason, self._scan.name)
        else:
            result = self._inspect_points(index, self._select_inclusive_points(index))
            if result.verdict == "fail" or result.deviation_map is None:
                result = self._inspect_exclusive_points(index)
                if result.verdict != "fail":
                    result = replace(result, verdict="incomplete", reasons=(CONTACT_REASON, *result.reasons))
        return replace(
            result,
            identity=identity.as_dict(),
            siblings=identity.siblings if identity.part and self._options.part is None else (),
            instance=index + 1,
            centre_mm=tuple(own_points.mean(axis=0).tolist()) if len(own_points) else None,
        )

    def _select_inclusive_points(self, index: int) -> Bools:
        """Return a mask of all points around the part `index` that could belong to it."""
        points, size_mm = self._scan.points, self._specifications[index].model.diagonal_mm
        distances = _query_distances(points[self._owners == index], points, CROP_MARGIN * size_mm)
        touching = np.unique(self._owners[distances < MAX_LINK_DISTANCE * size_mm]).tolist()
        is_selected: Bools = np.isfinite(distances) & np.isin(self._owners, [-1, *touching])
        for other in (set(touching) - {index}) & self._specifications.keys():
            is_other = is_selected & (self._owners == other)
            is_selected[is_other] = ~self._select_conforming_points(other, points[is_other])
        return is_selected

    def _select_conforming_points(self, index: int, points: Points) -> Bools:
        """Return a mask of the (n, 3) `points` that are within tolerance of the part `index`."""
        result, model = self._inspect_exclusive_points(index), self._specifications[index].model
        if result.deviation_map is None or result.pose is None:
            return np.zeros(len(points), bool)
        radius_mm = max(result.deviation_map.tolerance_mm, NOISE_SIGMAS * (result.noise_mm or 0))
        surface = Surface(model.vertices, model.triangles)
        return (
            surface.find_closest_points(apply_pose(result.pose, points), max_distance_mm=radius_mm).triangles
            >= 0
        )

    def _inspect_exclusive_points(self, index: int) -> Inspection:
        """Inspect the points of the part `index` that are clear of every other object."""
        if index not in self._exclusive_results:
            points, is_own = self._scan.points, self._owners == index
            # In a pile, unassigned points may be a bin's wall or the edge of a hidden part.
            is_in_pile = self._identities[index].visible_fraction is not None
            foreign_points = points[~is_own & (is_in_pile | (self._owners >= 0))]
            margin_mm = MAX_LINK_DISTANCE * self._specifications[index].model.diagonal_mm
            is_own[is_own] = np.isinf(
                _query_distances(foreign_points, points[is_own], margin_mm, MIN_CONTACT_POINT_COUNT)
            )
            self._exclusive_results[index] = self._inspect_points(index, is_own)
        return self._exclusive_results[index]

    def _inspect_points(self, index: int, is_selected: Bools) -> Inspection:
        """Inspect the points in the mask `is_selected` against the part of the object `index`."""
        specification, options = self._specifications[index], self._options
        if is_selected.sum() < MIN_POINT_COUNT:
            result = Inspection.from_unidentified_scan("Too little of the part is in view.", self._scan.name)
            return replace(result, part=specification.part, revision=specification.revision)
        return specification.inspect(
            replace(self._scan, points=self._scan.points[is_selected]),
            options.tolerance_mm,
            options.tolerance_class,
            self._identities[index].pose,
            options.scanner_accuracy_mm,
        )


def _query_distances(cloud: Points, queries: Points, radius_mm: float, rank: int = 1) -> Floats:
    """Return each query's distance to its `rank`-th nearest point of `cloud`; inf past `radius_mm`."""
    if len(cloud) == 0:
        return np.full(len(queries), np.inf)
    return np.asarray(build_kd_tree(cloud).query(queries, [rank], distance_upper_bound=radius_mm)[0][:, 0])
