"""Export of inspections as CSV, and as a coloured PLY point cloud for CloudCompare or MeshLab."""

from collections.abc import Iterable

import numpy as np

from partsight.errors import InputError
from partsight.files.tables.csv_io import format_csv
from partsight.inspection.result import Inspection
from partsight.reports.colour_scale import map_deviations_to_colours

LENGTH_COLUMNS = ("nominal_mm", "measured_mm", "lower_mm", "upper_mm", "uncertainty_mm")
# The column prefix of each characteristic after a feature's first.
SECONDARY_PREFIXES = {
    "position": "position",
    "cylindricity": "form",
    "flatness": "form",
    "profile": "profile",
}
SECONDARY_COLUMNS = {"measured_mm": "{}_mm", "upper_mm": "{}_limit_mm", "uncertainty_mm": "{}_uncertainty_mm"}
FEATURE_CSV_COLUMNS = (
    *("scan", "part", "revision", "serial", "verdict", "feature", "kind", "status", "required"),
    *("characteristic", *LENGTH_COLUMNS),
    *(column.format(name) for name in ("position", "form") for column in SECONDARY_COLUMNS.values()),
    *("area_mm2", "x_mm", "y_mm", "z_mm", "remark"),
    *(column.format("profile") for column in SECONDARY_COLUMNS.values()),
    *("min_mm", "max_mm", "min_uncertainty_mm", "max_uncertainty_mm", "length_mm", "seen_length_mm"),
    *("nominal_deg", "measured_deg", "lower_deg", "upper_deg"),
    *("number", "source", "callout", "outcome", "bonus_mm", "dx_mm", "dy_mm", "dz_mm"),
)
PLY_PROPERTIES = (
    *((axis, "double", "<f8") for axis in "xyz"),
    *((channel, "uchar", "u1") for channel in ("red", "green", "blue")),
    ("scalar_deviation_mm", "float", "<f4"),  # CloudCompare loads what starts with scalar_ as a field.
)


def export_features_csv(inspections: Iterable[Inspection]) -> str:
    """Return CSV text with a row for each feature and each of its further stated tolerances.

    An inspection without features has one row.
    """
    rows = [row for inspection in inspections for row in _build_csv_rows(inspection)]
    return format_csv(
        FEATURE_CSV_COLUMNS, ([row.get(column) for column in FEATURE_CSV_COLUMNS] for row in rows)
    )


def export_coloured_ply(inspection: Inspection) -> bytes:
    """Return a binary PLY of the part's points in the CAD frame, with deviations and colours."""
    deviation_map = inspection.deviation_map
    if deviation_map is None:
        raise InputError(f"{inspection.scan_name} was not measured, so it has no colours; name its part.")
    columns = [
        *deviation_map.points.T,
        *map_deviations_to_colours(deviation_map.deviations_mm, deviation_map.tolerance_mm).T,
        deviation_map.deviations_mm,
    ]
    records = np.rec.fromarrays(columns, dtype=np.dtype([(name, code) for name, _, code in PLY_PROPERTIES]))
    header = [
        "ply",
        "format binary_little_endian 1.0",
        "comment Millimetres in the frame of the CAD; a positive deviation is excess material",
        f"element vertex {len(records)}",
        *(f"property {kind} {name}" for name, kind, _ in PLY_PROPERTIES),
        "end_header\n",
    ]
    return "\n".join(header).encode() + records.tobytes()


def _build_csv_rows(inspection: Inspection) -> list[dict[str, object]]:
    """Return the rows of `inspection`, keyed by column name, with the values of its JSON."""
    record = inspection.as_dict()
    common = {
        "scan": inspection.scan_name,
        **{key: record[key] for key in ("part", "revision", "serial", "verdict")},
    }
    rows = []
    for feature in record["features"]:
        first, *secondary = feature["measurements"]
        shared = {
            **common,
            **feature,
            "feature": feature["name"],
            "required": "yes" if feature["required"] else "no",
        }
        shared |= dict(zip(("x_mm", "y_mm", "z_mm"), feature["centre_mm"], strict=True))
        rows.append(row := {**first, **shared, "characteristic": first["name"]})
        for measurement in secondary:
            prefix = SECONDARY_PREFIXES.get(measurement["name"])
            has_columns = prefix is not None and f"{prefix}_limit_mm" not in row
            if has_columns:
                row |= {column.format(prefix): measurement[key] for key, column in SECONDARY_COLUMNS.items()}
            if not has_columns or measurement["datums"]:
                rows.append({**shared, **measurement, "characteristic": measurement["name"]})
    return rows or [{**common, "remark": " ".join(inspection.reasons)}]
