"""Keeps limits on their features when a changed CAD file renumbers those."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import tomlkit

from partsight.catalogue.saved_limits import SavedLimits
from partsight.errors import InputError
from partsight.geometry.arrays import Floats
from partsight.geometry.model import Model
from partsight.inspection.characteristics.limits_entries import parse_selector
from partsight.inspection.features.feature_list import list_features
from partsight.inspection.features.nominal import NominalFeature, NominalModel

# Of the part's size. A face's centre moves a little when a hole is added to it.
SAME_LOCATION_FRACTION = 0.02
SIZE_WEIGHT = 0.1  # Size only separates concentric features, since a revision may change it.
MAX_NORMAL_DIFFERENCE = 0.5  # About 30 degrees; keeps the two faces of a thin plate apart.


class _LocatedFeature(NamedTuple):
    feature: NominalFeature
    centre: Floats
    normal: Floats  # Of a plane; zero for other kinds.


def carry_limits_over(stored_toml: str, previous: Model, changed: Model, file_name: str) -> str:
    """Return the limits `stored_toml` of the model `previous`, with the feature names of `changed`.

    Only saved limits are rewritten. For a limits file that names a renumbered feature, raise `InputError`.
    """
    saved = SavedLimits.from_stored_text(stored_toml)
    document = tomlkit.parse(saved.toml if saved else stored_toml)
    references = [(parent, key, parse_selector(parent[key], "")) for parent, key in _iterate_names(document)]
    names = {str(name) for _, _, name in references}
    new_names = _match_features(names, previous, changed, file_name) if names else {}
    if not new_names:
        return stored_toml
    if saved is None:
        changes = ", ".join(f"{old} is now {new}" for old, new in new_names.items())
        raise InputError(
            f"{file_name} renumbers features that its unchanged limits file names ({changes}); correct the "
            "names there, and add the CAD file from its directory."
        )
    for parent, key, name in references:
        parent[key] = new_names.get(str(name), parent[key])
    return replace(saved, toml=document.as_string()).format_stored_text()


def _iterate_names(document: Mapping[str, Any]) -> Iterator[tuple[Any, str | int]]:
    """Yield the container and the key of each feature name in the limits `document`."""
    tables = [table for key in document if key.lower() == "feature" for table in document[key]]
    for table, expected_key in [(document, "datums"), *((table, "name") for table in tables)]:
        for key in (key for key in table if key.lower() == expected_key):
            if isinstance(table[key], str):
                yield table, key
            else:
                yield from (
                    (table[key], index) for index, item in enumerate(table[key]) if isinstance(item, str)
                )


def _match_features(names: set[str], previous: Model, changed: Model, file_name: str) -> dict[str, str]:
    """Map each of `names` in `previous` to the other name that its feature has in `changed`.

    Raise `InputError` if a feature was removed, and its name went to one that `previous` had too.
    """
    old_features, new_features = _locate_features(previous), _locate_features(changed)
    radius_mm, new_names = SAME_LOCATION_FRACTION * previous.diagonal_mm, {}
    for name in sorted(names & old_features.keys()):
        match = _find_nearest_name(old_features[name], new_features, radius_mm)
        if match and _find_nearest_name(new_features[match], old_features, radius_mm) == name:
            new_names[name] = match
        elif name in new_features and _find_nearest_name(new_features[name], old_features, radius_mm) not in (
            None,
            name,
        ):
            raise InputError(
                f"{file_name} has no feature where {name} was, and another now has that name; "
                "take it out of the part's limits, and add the file again."
            )
    return {old: new for old, new in new_names.items() if old != new}


def _locate_features(model: Model) -> dict[str, _LocatedFeature]:
    """Return the features of `model` by name."""
    nominal = NominalModel(model)
    return {
        feature.name: _LocatedFeature(
            feature,
            feature.locations.mean(axis=0),
            nominal.plane_normals[feature.faces[0]] * (feature.kind == "plane"),
        )
        for feature in list_features(nominal)
    }


def _find_nearest_name(
    target: _LocatedFeature, others: Mapping[str, _LocatedFeature], radius_mm: float
) -> str | None:
    """Return the name of the nearest of `others` within `radius_mm` of `target`. Its own name wins a tie."""
    differences_mm = {
        name: round(
            float(np.linalg.norm(other.centre - target.centre))
            + SIZE_WEIGHT * abs(other.feature.size_mm - target.feature.size_mm),
            3,
        )
        for name, other in others.items()
        if other.feature.kind == target.feature.kind
        and np.linalg.norm(other.normal - target.normal) < MAX_NORMAL_DIFFERENCE
    }
    nearest = min(
        differences_mm, key=lambda name: (differences_mm[name], name != target.feature.name), default=None
    )
    return nearest if nearest and differences_mm[nearest] < radius_mm else None
