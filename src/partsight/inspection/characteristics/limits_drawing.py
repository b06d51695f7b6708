"""The drawing of a part: its limits file, resolved on the model, over the model's own PMI."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from partsight.errors import InputError
from partsight.geometry.arrays import Bools, Floats
from partsight.inspection.characteristics.characteristic import (
    Characteristic,
    Datum,
    DatumTarget,
    Drawing,
    FaceSet,
    SizeLimits,
)
from partsight.inspection.characteristics.iso286 import get_fit_deviations
from partsight.inspection.characteristics.limits_entries import PROFILE_TYPES, FeatureLimits, FeatureSelector
from partsight.inspection.characteristics.limits_file import Limits
from partsight.inspection.characteristics.subjects import (
    DIMENSION_OF_KIND,
    Subject,
    UnsupportedGeometryError,
    find_subjects,
    get_measured_faces,
)
from partsight.inspection.features.feature_list import list_features
from partsight.inspection.features.nominal import NominalFeature, NominalModel

FACE_KINDS = ("hole", "boss", "plane", "surface")
KIND_OF_KEY = {"distance": "distance", "depth": "step", "radius": "radius", "chamfer": "chamfer"}
MAX_PLAUSIBLE_MM = 0.5  # Up to this, a limit of half its size is plausible: a 1 mm wall may have ±0.5.
NOMINAL_FRACTION = 0.9  # A limit that is this fraction of its size is the size itself.
MAX_ANGLE_LIMIT_DEG = 15.0  # A larger one is the angle itself.
SAME_SIZE_MM = 0.002  # The features of one size differ by no more than the rounding of a mesh.
# Of the part's size: the maximum distance of a selector point from its feature.
SELECTION_RADIUS_FRACTION = 0.02
EXACT_MATCH_FRACTION = 0.05  # Of that radius: a selector point this close lies on the face or at its centre.


@dataclass(frozen=True, slots=True, eq=False)
class ResolvedLimits:
    """The numbered characteristics of a part, and what its limits file waives."""

    drawing: Drawing
    ignored_names: frozenset[str]
    ignored_faces: Bools
    ignored_regions: Floats  # (k, 4): the centre and radius of each sphere.
    alignment_datums: tuple[NominalFeature, ...]  # Of the top-level `datums`.


def resolve_limits(nominal: NominalModel, limits: Limits, step: Drawing) -> ResolvedLimits:
    """Apply `limits` to `nominal`, whose PMI is `step`; raise `InputError` for an invalid entry."""
    resolver, datums = EntryResolver(nominal, limits.source), dict[str, Datum]()
    for entry in (entry for entry in limits.features if entry.datum):
        datum = resolver.resolve_datum(entry)
        if datums.setdefault(datum.label, datum) != datum:
            raise InputError(
                f"{limits.source}: datum {datum.label} is on two features; list both in one `name` or `at`, "
                "or give each a letter."
            )
    inherited = [_replace_datums(item, datums) for item in step.characteristics]
    datums = {datum.label: datum for datum in step.datums} | datums
    stated = [
        *limits.all_over,
        *(item for entry in limits.features for item in resolver.resolve_entry(entry)),
    ]
    for item in stated:
        labels = [datum.label for reference in item.datums for datum in reference.datums]
        if undefined := [label for label in labels if label not in datums]:
            raise InputError(
                f"{limits.source}: {item.label} refers to datum {undefined[0]}, which no feature has; "
                f'add datum = "{undefined[0]}" to one.'
            )
    stated = _remove_duplicates([_replace_datums(item, datums) for item in stated], limits.source)
    if unknown := sorted(set(limits.ignored_numbers) - {item.number for item in inherited}):
        raise InputError(f"{limits.source}: ignore has {unknown[0]}, but the CAD file has no such tolerance.")
    ignored, regions = resolver.resolve_ignored(limits.features)
    ignored_faces = np.isin(
        np.arange(nominal.face_count), [item.faces[0] for item in ignored if item.kind in FACE_KINDS]
    )
    ignored_sizes = {get_measured_faces(item) for item in ignored if item.kind not in FACE_KINDS}
    for item in stated:
        if ignored_faces[list(item.faces)].any() or (item.limits and item.faces in ignored_sizes):
            raise InputError(
                f"{limits.source}: {item.label} is on an ignored feature; remove one of the two."
            )
    alignment_datums = tuple(resolver.resolve_selector(selector, None) for selector in limits.datums)
    if any(datum.kind not in ("plane", "hole", "boss") for datum in alignment_datums):
        raise InputError(f"{limits.source}: a datum is a plane, a hole or a boss; pick another feature.")
    drawing = Drawing(tuple(datums.values()), _merge_characteristics(inherited, stated, limits))
    names = frozenset(item.name for item in ignored)
    return ResolvedLimits(drawing, names, ignored_faces, regions, alignment_datums)


def _replace_datums(item: Characteristic, datums: Mapping[str, Datum]) -> Characteristic:
    """Return `item` with each datum that `datums` has under the same label."""
    references = tuple(
        replace(reference, datums=tuple(datums.get(datum.label, datum) for datum in reference.datums))
        for reference in item.datums
    )
    return replace(item, datums=references)


def _remove_duplicates(stated: Sequence[Characteristic], source: str) -> list[Characteristic]:
    """Return `stated` without repeats; raise `InputError` if two of them contradict each other."""
    unique = list({replace(item, label=""): item for item in stated}.values())
    keys: set[tuple[object, ...]] = set()
    for item in unique:
        variant = (item.zone.unit_length_mm, item.zone.direction, item.zone.shape) if item.zone else ()
        key = (item.type, item.datums, item.is_lower_segment, *variant)
        targets = [item.faces] if len(item.features) != 1 else [(face,) for face in item.faces]
        # A pattern's position without datums relates its features to each other, not to the part.
        targets = [item.faces] if item.zone and item.type.endswith(("position", "_profile")) else targets
        if not keys.isdisjoint(own_keys := {(*key, target) for target in targets}):
            name, _, feature = item.label.partition(" of ")
            raise InputError(f"{source}: {feature or 'the part'} has two {name} limits; keep one.")
        keys |= own_keys
    for number, count in Counter(item.number for item in unique if item.number).items():
        if count > 1:
            labels = " and ".join(item.label for item in unique if item.number == number)
            raise InputError(f"{source}: {labels} have the number {number}; give each its own.")
    return unique


def _merge_characteristics(
    inherited: Sequence[Characteristic], stated: Sequence[Characteristic], limits: Limits
) -> tuple[Characteristic, ...]:
    """Return all characteristics in order of number. Each of `stated` replaces its like among `inherited`."""
    reserved = {item.number for item in stated}
    next_number = 1 + max((item.number or 0 for item in (*inherited, *stated)), default=0)
    merged, remaining = list(stated), []
    for item in inherited:
        overriding = [index for index, other in enumerate(stated) if _is_override(other, item, inherited)]
        covered = {face for index in overriding for face in stated[index].faces}
        faces = tuple(face for face in item.faces if face not in covered)
        if overriding and not (faces and len(item.features) == 1):
            if merged[overriding[0]].number is None and item.number not in reserved:
                merged[overriding[0]] = replace(merged[overriding[0]], number=item.number)
        elif item.number not in limits.ignored_numbers:
            features = (faces,) if overriding else item.features
            remaining.append(
                replace(item, features=features, number=None if item.number in reserved else item.number)
            )
    numbers = iter(range(next_number, next_number + len(merged) + len(remaining)))
    numbered = [
        item if item.number else replace(item, number=next(numbers)) for item in (*remaining, *merged)
    ]
    return tuple(sorted(numbered, key=lambda item: item.number or 0))


def _is_override(
    stated: Characteristic, inherited: Characteristic, all_inherited: Sequence[Characteristic]
) -> bool:
    """Return whether `stated` has the type and a feature of `inherited`, or its number if it has no face."""
    if _get_variant(stated) != _get_variant(inherited):
        return False
    if inherited.unevaluated_reason and not inherited.faces:
        return stated.number == inherited.number
    if stated.datum_labels != inherited.datum_labels:
        # To other datums it is another requirement, unless it restates the feature's only location.
        like_count = sum(
            _get_variant(other) == _get_variant(inherited)
            and not set(other.faces).isdisjoint(inherited.faces)
            for other in all_inherited
        )
        if like_count > 1 or inherited.type not in ("position", *PROFILE_TYPES):
            return False
    if len(inherited.features) != 1 or len(stated.features) != 1:
        return stated.faces == inherited.faces
    return not set(stated.faces).isdisjoint(inherited.faces)


def _get_variant(item: Characteristic) -> tuple[str, bool, bool]:
    """Return the type of `item`, and whether it is a lower segment and for each unit length."""
    return item.type, item.is_lower_segment, bool(item.zone and item.zone.unit_length_mm)


class EntryResolver:
    """Finds the faces that the entries of one limits file select on one model."""

    def __init__(self, nominal: NominalModel, source: str) -> None:
        self._nominal, self._source, self._features = nominal, source, list_features(nominal)

    def resolve_datum(self, entry: FeatureLimits) -> Datum:
        """Return the datum that `entry` defines."""
        assert entry.datum is not None
        features = [self.resolve_selector(selector, None) for selector in entry.selectors]
        if invalid := [item.name for item in features if item.kind not in (*FACE_KINDS, "distance", "arc")]:
            raise InputError(
                f"{self._source}: {invalid[0]} cannot be datum {entry.datum}; pick a face or a width."
            )
        targets: tuple[DatumTarget, ...] = ()
        if entry.target_diameter_mm is not None:
            locations = self._nominal.surface.find_closest_points(np.array(entry.selectors)).points.tolist()
            targets = tuple(DatumTarget(tuple(point), entry.target_diameter_mm) for point in locations)
        return Datum(entry.datum, _collect_faces(features), targets)

    def resolve_ignored(self, entries: Sequence[FeatureLimits]) -> tuple[list[NominalFeature], Floats]:
        """Return the ignored features, and the (k, 4) centres and radii of the ignored regions."""
        features, regions = [], []
        for entry in (entry for entry in entries if entry.is_ignored):
            if (radius_mm := entry.ignored_radius_mm) is None:
                features += [self.resolve_selector(selector, None) for selector in entry.selectors]
                continue
            centres = np.array(entry.selectors)
            if (self._nominal.surface.find_closest_points(centres).distances > radius_mm).any():
                raise InputError(
                    f"{self._source}: the ignored region at {centres.tolist()} is off the part; check `at`."
                )
            regions += [[*centre, radius_mm] for centre in centres.tolist()]
        return features, np.array(regions).reshape(-1, 4)

    def resolve_entry(self, entry: FeatureLimits) -> Iterator[Characteristic]:
        """Yield the characteristics of `entry`, with their faces and their limits as values."""
        keys = [item.label for item in entry.characteristics]
        is_pair = len(entry.selectors) == 2 and not {"distance", "depth", "angle"}.isdisjoint(keys)
        kind = None if is_pair else next((kind for key, kind in KIND_OF_KEY.items() if key in keys), None)
        features = [self.resolve_selector(selector, kind) for selector in entry.selectors] if keys else []
        for item in entry.characteristics:
            is_between = item.type in ("distance", "angle") and all(f.kind in FACE_KINDS for f in features)
            if is_between and is_pair:
                yield self._bind_features(item, features, tuple(feature.faces for feature in features))
            elif item.type in ("distance", "angle") and not is_between:
                for feature in features:
                    yield self._bind_features(item, [feature], tuple((face,) for face in feature.faces))
            elif any(feature.kind == "distance" for feature in features):
                yield self._bind_features(item, features, tuple((face,) for face in _collect_faces(features)))
            else:
                yield self._bind_features(item, features, (_collect_faces(features),))

    def _bind_features(
        self, item: Characteristic, features: Sequence[NominalFeature], face_sets: tuple[FaceSet, ...]
    ) -> Characteristic:
        """Return `item` on `face_sets`, which are those of `features`."""
        names = " and ".join(feature.name for feature in features)
        for feature in features:
            is_width = feature.kind == "distance" and item.zone and not item.type.endswith("_profile")
            is_face = feature.kind in (*FACE_KINDS, "arc", "radius", "chamfer")
            is_valid = is_face or is_width or DIMENSION_OF_KIND.get(feature.kind) == item.type
            if not is_valid or (item.type == "offset" and feature.kind != "plane"):
                raise InputError(f"{self._source}: {feature.name} has no {item.label}; pick another feature.")
        bound = replace(item, features=face_sets, label=f"{item.label} of {names}")
        if item.limits is None:
            return bound
        try:
            subjects = find_subjects(self._nominal, replace(bound, limits=None), set())
        except UnsupportedGeometryError as error:
            raise InputError(f"{self._source}: {names} has no {item.label}: {error}.") from None
        if np.ptp([subject.model_value for subject in subjects]) > SAME_SIZE_MM:
            raise InputError(f"{self._source}: {names} differ in {item.type}; give each its own [[feature]].")
        return replace(bound, limits=self._compute_limits(item, subjects[0], names))

    def _compute_limits(self, item: Characteristic, subject: Subject, names: str) -> SizeLimits:
        """Return the limits of `item`, a fit or differences from nominal, as values for `subject`."""
        assert item.limits is not None
        size, low, high = subject.model_value, item.limits.lower, item.limits.upper
        if fit := item.limits.fit:
            try:
                low, high = get_fit_deviations(fit, size)
            except ValueError as error:
                raise InputError(f"{self._source}: {item.label} of {names}: {error}.") from None
            if (
                subject.elements
                and len(subject.elements) == 1
                and subject.elements[0].is_internal != fit[0].isupper()
            ):
                raise InputError(
                    f"{self._source}: {item.label} of {names} is {fit}, but holes take capitals and shafts "
                    f"small letters; give {fit.swapcase()} or another class."
                )
        elif self._is_nominal_value(item, subject, low, high):
            formatted = f"{high:g}" if low == -high else f"[{low:g}, {high:g}]"
            raise InputError(
                f"{self._source}: {item.label} = {formatted} for {names} looks like a size, not a "
                "tolerance; give differences from nominal, such as 0.1 or [0.0, 0.1]."
            )
        if item.limits.has_envelope and len(subject.elements) != 1:
            raise InputError(f"{self._source}: {item.label} of {names} has no envelope; remove that key.")
        return replace(item.limits, nominal=size, lower=size + low, upper=size + high)

    def _is_nominal_value(self, item: Characteristic, subject: Subject, low: float, high: float) -> bool:
        """Return whether `low` and `high` hold a nominal dimension instead of differences from it."""
        magnitude, size, face = max(abs(low), abs(high)), subject.model_value, subject.faces[0]
        if item.type == "offset":
            coordinate = abs(self._nominal.centres[face] @ self._nominal.plane_normals[face])
            return bool(
                coordinate > 4 * MAX_PLAUSIBLE_MM and math.isclose(magnitude, coordinate, rel_tol=0.02)
            )
        if item.type == "angle":
            return magnitude > MAX_ANGLE_LIMIT_DEG
        return item.type != "profile" and (
            low > size / 2
            or magnitude >= NOMINAL_FRACTION * size
            or (magnitude > MAX_PLAUSIBLE_MM and magnitude >= NOMINAL_FRACTION * size / 2)
        )

    def resolve_selector(self, selector: FeatureSelector, kind: str | None) -> NominalFeature:
        """Return the one feature that `selector` names or locates; raise `InputError` otherwise.

        A point selects among the features of `kind`, or among single faces if `kind` is None.
        """
        nominal, source = self._nominal, self._source
        if isinstance(selector, str):
            for feature in self._features:
                if feature.name == selector:
                    return feature
            raise InputError(f"{source}: the part has no {selector!r}; take a name from its report.")
        point, radius_mm = np.array(selector), SELECTION_RADIUS_FRACTION * nominal.size_mm
        candidates = [
            feature for feature in self._features if feature.kind in ((kind,) if kind else FACE_KINDS)
        ]
        nearest = nominal.surface.find_closest_points(point[None], max_distance_mm=radius_mm)
        face = nominal.face_of_triangle[nearest.triangles[0]] if nearest.triangles[0] >= 0 else None
        on_face = [feature for feature in candidates if face in feature.faces]
        # The report gives each feature's centre, and that of a hole is not on its surface.
        centred = [
            feature
            for feature in candidates
            if np.linalg.norm(feature.locations.mean(axis=0) - point) < EXACT_MATCH_FRACTION * radius_mm
        ]
        is_on_one_face = nearest.distances[0] < EXACT_MATCH_FRACTION * radius_mm and len(on_face) == 1
        matches = on_face if is_on_one_face else centred or on_face
        if not matches and kind == "radius":  # Any round face has a radius.
            return self.resolve_selector(selector, None)
        if len(matches) != 1:
            names = " and ".join(feature.name for feature in matches) or "no feature"
            raise InputError(
                f"{source}: the point {list(selector)} picks {names}; give a name from the report."
            )
        return matches[0]


def _collect_faces(features: Sequence[NominalFeature]) -> FaceSet:
    return tuple(sorted({face for feature in features for face in get_measured_faces(feature)}))
