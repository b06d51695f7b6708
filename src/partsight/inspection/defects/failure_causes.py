"""Grouping of failed features by cause, worst first.

One displaced region fails its faces, their patches and every size that ends on them. Each failed feature is
assigned to the region of out-of-tolerance points that covers most of its faces, or else to its worst face.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Floats, Ints
from partsight.geometry.mesh.face_adjacency import group_indices_by_label
from partsight.geometry.point_cloud.sampling import build_kd_tree
from partsight.inspection.measurement.clutter import cluster_points
from partsight.inspection.measurement.deviation_field import DeviationField
from partsight.inspection.result import FailureCause, Feature
from partsight.inspection.verdict import format_location, format_reason, select_failed_features

# Of a face's limit: a size fails when each of its two faces is off by half of it.
REGION_LIMIT_FRACTION = 0.5
MIN_REGION_POINT_COUNT = 5  # As for a surface defect.
MIN_FACE_FRACTION = 0.1  # Of a face's points. A smaller region does not move its fit.
LOCAL_MEASUREMENTS = ("profile", "flatness", "cylindricity")  # Any region on the face can fail these.
MAX_NAMED_FEATURE_COUNT = 3  # In one description; `features` has them all.


@dataclass(frozen=True, slots=True, eq=False)
class _DefectRegion:
    """Connected points that deviate in one direction."""

    indices: Ints
    sign: float  # 1 for excess material, -1 for missing.


def group_failures(
    features: Sequence[Feature], field: DeviationField, face_intervals: Floats
) -> tuple[FailureCause, ...]:
    """Return the causes of the failed and missing `features`, worst first.

    `face_intervals` holds the (face_count, 2) allowed deviations in mm.
    """
    if not (failed := select_failed_features(features)):
        return ()
    regions, faces, face_count = (
        _find_regions(field, face_intervals),
        field.correspondences.faces,
        len(face_intervals),
    )
    point_counts = np.bincount(faces, minlength=face_count).clip(1)
    face_errors = np.bincount(faces, np.abs(np.nan_to_num(field.medians)), face_count) / point_counts
    region_of_point = np.full(len(faces), len(regions))
    for index, region in enumerate(regions):
        region_of_point[region.indices] = index
    kd_tree, face_indices = (
        build_kd_tree(field.correspondences.points),
        group_indices_by_label(faces, face_count),
    )

    def find_cause(feature: Feature) -> tuple[str, int | str]:
        if not feature.faces or (feature.kind == "hole" and not feature.nominal_diameter_mm):
            return "feature", feature.name
        if feature.kind == "patch":
            index = int(region_of_point[kd_tree.query(feature.centre_mm)[1]])
            return ("region", index) if index < len(regions) else ("feature", feature.name)
        face = max(feature.faces, key=lambda face: face_errors[face])
        # A size whose mean is within its limits fails on a local extreme.
        is_local = all(
            item.name in LOCAL_MEASUREMENTS or item.readings[0].status != "fail"
            for item in feature.measurements
            if item.status == "fail"
        )
        indices = np.concatenate(
            [face_indices[item] for item in (set(feature.faces) if is_local else [face])]
        )
        counts = np.bincount(region_of_point[indices], minlength=len(regions) + 1)[:-1]
        if counts.max(initial=0) > (0 if is_local else MIN_FACE_FRACTION * point_counts[face]):
            return "region", int(counts.argmax())
        return "face", face

    groups: dict[tuple[str, int | str], list[Feature]] = {}
    for feature in failed:
        groups.setdefault(find_cause(feature), []).append(feature)
    ordered = sorted(groups.items(), key=lambda group: max(map(_compute_severity, group[1])), reverse=True)
    return tuple(
        _build_cause(members, regions[int(index)] if kind == "region" else None, field)
        for (kind, index), members in ordered
    )


def _find_regions(field: DeviationField, face_intervals: Floats) -> list[_DefectRegion]:
    """Return the connected regions whose local median is beyond `REGION_LIMIT_FRACTION` of its limit."""
    correspondences, regions = field.correspondences, []
    limits = face_intervals[correspondences.faces]
    deviations = np.where(np.isnan(field.medians), correspondences.deviations, field.medians)
    for sign, side in ((1.0, 1), (-1.0, 0)):
        indices = np.flatnonzero(sign * deviations > REGION_LIMIT_FRACTION * sign * limits[:, side])
        clusters = cluster_points(
            correspondences.points[indices], field.link_distance_mm, MIN_REGION_POINT_COUNT
        )
        regions += [_DefectRegion(indices[cluster], sign) for cluster in clusters]
    return regions


def _compute_severity(feature: Feature) -> float:
    """Return the largest excess of `feature` over a limit, as a fraction of the tolerance on that side."""
    ratios = [
        -reading.margin_mm / (error_mm + reading.margin_mm) if error_mm + reading.margin_mm > 1e-9 else np.inf
        for measurement in feature.measurements
        for reading in measurement.readings
        if reading.status == "fail" and reading.measured_mm is not None
        for error_mm in [abs(reading.measured_mm - _get_target_mm(reading.lower_mm, reading.upper_mm))]
    ]
    return float(max(ratios, default=np.inf))


def _get_target_mm(lower_mm: float | None, upper_mm: float) -> float:
    """Return the middle of the limits, or 0 if there is only an upper one."""
    return 0.0 if lower_mm is None else (lower_mm + upper_mm) / 2


def _build_cause(
    features: list[Feature], region: _DefectRegion | None, field: DeviationField
) -> FailureCause:
    """Return the cause of `features`, of which the first is the most specific.

    A region that fails many features is described first, since it is what has to be corrected.
    """
    names, description = tuple(feature.name for feature in features), format_reason(features[0])
    others = names[1:]
    if region and len(others) > MAX_NAMED_FEATURE_COUNT:
        extent, location = _describe_region(region, field)
        worst = format_reason(max(features, key=_compute_severity))
        return FailureCause(f"{extent} fails {len(names)} features. The worst: {worst}", names, location)
    if others:
        unnamed_count = len(others) - MAX_NAMED_FEATURE_COUNT
        listed = ", ".join(others[:MAX_NAMED_FEATURE_COUNT]) + f" and {unnamed_count} more" * (
            unnamed_count > 0
        )
        cause = "The same face"
        if region:  # A patch's remark already gives the area and depth.
            cause = "The same region" if features[0].kind == "patch" else _describe_region(region, field)[0]
        description = f"{description} {cause} also fails {listed}."
    return FailureCause(description, names, features[0].centre_mm)


def _describe_region(region: _DefectRegion, field: DeviationField) -> tuple[str, tuple[float, ...]]:
    """Return the subject of a sentence on the area and depth of `region`, and its deepest point."""
    depths = np.nan_to_num(region.sign * field.medians[region.indices])
    area_mm2 = round(len(region.indices) * field.spacing_mm**2, 1)
    location = tuple(field.correspondences.points[region.indices[depths.argmax()]].tolist())
    return (
        f"{'Excess' if region.sign > 0 else 'Missing'} material over {area_mm2:g} mm², "
        f"up to {depths.max():.2f} mm at {format_location(location)},"
    ), location
