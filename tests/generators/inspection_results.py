"""Inspection results as they are stored, with values that the caller chooses."""

from datetime import UTC, datetime
from itertools import zip_longest

from partsight.catalogue.history_entry import EvidenceFile, HistoryEntry, Provenance
from partsight.reports.quality.inspection_record import InspectionRecord

INSPECTED_AT = datetime(2026, 3, 4, 12, 30, 15, tzinfo=UTC)


def make_measurement(number, name, value, *, nominal=0.0, lower=None, upper=0.2, **extra):
    """Return a measurement's JSON. With `number` None it has only the keys of version 0.1.0."""
    is_inside = value is not None and (lower is None or value >= lower) and value <= upper
    status = "not-seen" if value is None else "pass" if is_inside else "fail"
    limits = {"nominal_mm": nominal, "lower_mm": lower, "upper_mm": upper}
    current_keys = {} if number is None else {"number": number, "datums": [], "outcome": status}
    measured = {"measured_mm": value, "uncertainty_mm": None if value is None else 0.002}
    return {"name": name, **limits, **measured, "status": status, **current_keys, **extra}


def make_feature(name, *measurements, centre=(0, 0, 0), **extra):
    statuses = {measurement["status"] for measurement in measurements}
    status = next(status for status in ("fail", "not-seen", "pass") if status in statuses)
    fields = {"name": name, "kind": name.split()[0], "status": status, "required": True, "remark": ""}
    return {**fields, "centre_mm": list(centre), "measurements": list(measurements), **extra}


def make_result(*features, part="bracket", revision=1, serial=None, **extra):
    verdict = "fail" if any(feature["status"] in ("fail", "missing") for feature in features) else "pass"
    tags = {"part": part, "revision": revision, "serial": serial, "verdict": verdict}
    return {**tags, "reasons": [], "notes": [], "limits": None, "features": list(features), **extra}


def make_bore_result(diameter, position=0.05, **tags):
    """Return the result of a part with one 8 ± 0.1 bore, whose position tolerance is 0.2."""
    size = make_measurement(1, "diameter", diameter, nominal=8.0, lower=7.9, upper=8.1)
    return make_result(make_feature("hole 1", size, make_measurement(2, "position", position)), **tags)


def make_drawing_result(**tags):
    """Return a result for the demo's bracket with every type of tolerance and every kind of outcome."""
    geometric_types = (
        *("surface_profile", "line_profile", "flatness", "straightness", "roundness", "cylindricity"),
        *("perpendicularity", "parallelism", "angularity", "concentricity", "symmetry"),
        *("circular_runout", "total_runout"),
    )
    geometric = [
        make_measurement(number, name, 0.01 * number, datums=["A-B"], callout=f"{symbol}|0.2|A-B")
        for number, (name, symbol) in enumerate(zip(geometric_types, "⌓⌒⏥⏤○⌭⟂∥∠◎⌯↗⌰", strict=True), 3)
    ]
    size = {"nominal": 10.0, "lower": 10.0, "upper": 10.015, "min_mm": 10.004, "max_mm": 10.011}
    frame = {"datums": ["A", "B", "C"], "modifier": "M", "callout": "⌖|⌀0.254Ⓜ|A|B|C"}
    degrees = {"nominal_deg": 90.0, "measured_deg": 90.25, "lower_deg": 89.0, "upper_deg": 91.0}
    features = [
        make_feature(
            "hole 1",
            make_measurement(1, "diameter", 10.0076, callout="⌀10 H7", **size),
            make_measurement(2, "position", 0.256, upper=0.258, zone_mm=0.254, bonus_mm=0.004, **frame),
            centre=(36, 28, 3),
        ),
        make_feature("plane 1", *geometric[:3], centre=(33, 20, 6)),
        make_feature("plane 2", *geometric[3:], centre=(30, 20, 0)),
        make_feature(
            "angle 1", make_measurement(16, "angle", 0.1, lower=-0.4, upper=0.4, **degrees), centre=(6, 20, 6)
        ),
        make_feature(
            "distance 1",
            make_measurement(17, "distance", 60.4, nominal=60, lower=59.8, upper=60.2),
            centre=(30, 20, 3),
        ),
        make_feature(
            "hole 2",
            make_measurement(18, "diameter", None, nominal=4, lower=3.9, upper=4.1),
            centre=(20, 10, 3),
            status="missing",
            remark="The surface is closed there.",
        ),
        make_feature(
            "hole 3",
            make_measurement(19, "diameter", None, nominal=8, lower=7.9, upper=8.1),
            centre=(3, 12, 20),
        ),
        make_feature("patch 1", make_measurement(None, "depth", -0.5, lower=-0.2), centre=(22, 22, 6)),
    ]
    return make_result(*features, **tags)


def make_record(result, model=None):
    return InspectionRecord(
        result, INSPECTED_AT, "scan.ply", "0123456789abcdef0123456789abcdef", lambda: model
    )


def record_results(catalogue, results, scans=()):
    """Store `results` in the history of `catalogue`, and return their entry ids.

    `scans` holds the content of each result's scan file, of which only the digest is stored.
    """
    entries = [
        HistoryEntry(
            "inspect",
            "scan.ply",
            *(result[key] for key in ("verdict", "part", "revision", "serial")),
            result,
            Provenance((EvidenceFile.from_bytes(0, "scan", "scan.ply", scan),) if scan else ()),
        )
        for result, scan in zip_longest(results, scans)
    ]
    catalogue.history.record(entries)
    return [entry.id for entry in entries]
