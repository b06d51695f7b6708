"""Simulated scans of a catalogue's parts, for the benchmarks of alignment and identification."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import partsight
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.pose import apply_pose, invert_pose, rotate_vectors
from partsight.geometry.scan import Scan
from partsight.geometry.scan_simulator import SimulatedScan, simulate_scan
from partsight.jobs.catalogue import get_services

KINDS = {
    "one view on a table": {"table": True},
    "all round": {"all_round": True},
    "one view, no table": {},
    "all round on a table": {"all_round": True, "table": True},
}
FULL_SCAN_SPACING = 1 / 120  # Of the diagonal: about 20,000 points, as in the shared scans.
# The assumed input mix: 9 scans in 13 are undegraded, and 1 in 8 shows an unknown part.
KIND_CYCLE = [list(KINDS)[index] for index in (0, 0, 1, 0, 2, 0, 1, 0, 0, 3, 0)]
DEGRADATION_CYCLE = "none dent none none rough none none size none none patchy none none".split()  # noqa: SIM905
ABSENT_WEIGHT = 1 / 7


@dataclass(frozen=True)
class ScanCase:
    """A simulated scan of `part`, with its key in `KINDS` and its key `flaw` in `DEGRADATIONS`."""

    part: str
    kind: str
    flaw: str
    simulated: SimulatedScan


def open_library(catalogue_path, *directories):
    """Add the CAD files in `directories` to the catalogue at `catalogue_path`, and return its parts."""
    catalogue = partsight.Catalogue(catalogue_path)
    catalogue.add(*directories)
    return get_services(catalogue).get_snapshot()


def read_near_duplicates(data):
    """Return a mapping from part to near duplicate, which also counts as correct, from `data`."""
    rows = [json.loads(line) for manifest in (data / "cad").glob("*.jsonl") for line in manifest.open()]
    return {
        _get_part_name(row["file"]): _get_part_name(row["near_duplicate_of"])
        for row in rows
        if "near_duplicate_of" in row
    }


def make_case(library, names, seed, kind, flaw="none"):
    """Simulate a scan of a random part in `names`: half in stable poses, half on a side of their box."""
    rng = np.random.default_rng(seed)
    part = names[rng.integers(len(names))]
    model = library.get_model(part)
    size_mm, options = model.diagonal_mm, KINDS[kind]
    simulated = simulate_scan(
        model,
        seed,
        up=np.eye(3)[rng.integers(3)] * rng.choice([-1, 1]) if rng.random() < 0.5 else None,
        noise_mm=None if flaw == "none" else size_mm * rng.choice([0.0002, 0.0005, 0.001]),
        spacing_mm=FULL_SCAN_SPACING * size_mm if options.get("all_round") else None,
        **options,
    )
    return ScanCase(part, kind, flaw, DEGRADATIONS[flaw](simulated, model, rng))


def generate_station_cases(library, first_seed, count):
    """Yield `count` cases in the assumed input mix, seeded from `first_seed`."""
    for number in range(count):
        kind, flaw = KIND_CYCLE[number % len(KIND_CYCLE)], DEGRADATION_CYCLE[number % len(DEGRADATION_CYCLE)]
        yield make_case(library, library.names, first_seed + number, kind, flaw)


def _get_part_name(file):
    return Path(file).relative_to("library").with_suffix("").as_posix()


def _add_dent(simulated, model, rng):
    """Return `simulated` with a dent or bump, 4 to 10% of the part across and 0.3 to 2% deep."""
    points, size_mm = simulated.scan.points, model.diagonal_mm
    centre = rng.choice(points[simulated.on_part])
    nearest = Surface(model.vertices, model.triangles).find_closest_points(
        [apply_pose(simulated.pose, centre)]
    )
    normal = rotate_vectors(invert_pose(simulated.pose), model.normals[nearest.triangles[0]])
    relative_radii = np.linalg.norm(points - centre, axis=1) / (rng.uniform(0.02, 0.05) * size_mm)
    depths = rng.choice([-1, 1]) * rng.uniform(0.003, 0.02) * size_mm * np.maximum(1 - relative_radii**4, 0)
    return replace(simulated, scan=Scan(points + np.outer(depths * simulated.on_part, normal)))


def _add_scale_error(simulated, model, rng):
    """Return `simulated` scaled by up to 1%."""
    points = simulated.scan.points
    centre = points[simulated.on_part].mean(axis=0)
    return replace(simulated, scan=Scan(centre + (points - centre) * rng.uniform(0.99, 1.01)))


def _add_dropout(simulated, model, rng):
    """Return `simulated` without up to an eighth of its points, in patches as on dark or specular areas."""
    kept = _sample_random_field(simulated.scan.points, 0.15 * model.diagonal_mm, rng) < rng.uniform(1.2, 2.5)
    return SimulatedScan(Scan(simulated.scan.points[kept]), simulated.pose, simulated.on_part[kept])


def _add_warp(simulated, model, rng):
    """Return `simulated` as from a depth camera: warped by 0.2 to 0.6% of the part or more, with dropout."""
    points, size_mm = simulated.scan.points, model.diagonal_mm
    warp = np.column_stack(
        [_sample_random_field(points, 0.5 * size_mm, rng) for _ in range(3)]
    ) * rng.uniform(0.002, 0.006)
    # A support plane is scanned with less error.
    warp *= (
        size_mm
        * np.where(simulated.on_part, np.exp(0.5 * _sample_random_field(points, 0.25 * size_mm, rng)), 0.5)[
            :, None
        ]
    )
    return _add_dropout(replace(simulated, scan=Scan(points + warp)), model, rng)


def _sample_random_field(points, wavelength_mm, rng):
    """Return a smooth unit-variance random field of about `wavelength_mm` at the (n, 3) `points`."""
    wave_vectors = rng.normal(0, 3 / wavelength_mm, (3, 8))
    return np.sin(points @ wave_vectors + rng.uniform(0, 2 * np.pi, 8)).sum(axis=1) / 2


DEGRADATIONS = {
    "none": lambda simulated, model, rng: simulated,
    "dent": _add_dent,
    "size": _add_scale_error,
    "patchy": _add_dropout,
    "rough": _add_warp,
}
