"""The complete, named list of a model's features."""

import math
from dataclasses import replace
from functools import lru_cache

from partsight.inspection.features.derived_sizes import derive_sizes
from partsight.inspection.features.nominal import NominalFeature, NominalModel
from partsight.inspection.result import DERIVED_KINDS, FeatureKind

NAMING_DECIMALS = 2  # Features are numbered by rounded sizes and locations, so that every export agrees.
KINDS: tuple[FeatureKind, ...] = ("hole", "boss", "plane", "distance", "surface", *DERIVED_KINDS)


@lru_cache(maxsize=4)
def list_features(nominal: NominalModel) -> tuple[NominalFeature, ...]:
    """Return the features of `nominal`, numbered within each kind by descending size, then by location."""

    def get_sort_key(feature: NominalFeature) -> tuple[float, ...]:
        size = feature.size_mm or math.sqrt(nominal.areas[feature.faces[0]]) / 10
        return tuple(round(value, NAMING_DECIMALS) for value in (-size, *feature.locations.ravel().tolist()))

    unnamed = (
        nominal.face_features + nominal.find_plane_distances() + derive_sizes(nominal, nominal.face_features)
    )
    named_features = []
    for kind in KINDS:
        ordered = sorted((feature for feature in unnamed if feature.kind == kind), key=get_sort_key)
        named_features += [
            replace(feature, name=f"{kind} {number}") for number, feature in enumerate(ordered, 1)
        ]
    return tuple(named_features)
