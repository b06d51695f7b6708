"""Accuracy, time and memory of identification as a catalogue grows to 100,000 parts.

python -m benchmarks.catalogue_scale DATA_DIR LIBRARY_DB WORK_DIR [--parts 1000 10000 30000 100000]

LIBRARY_DB holds the CAD library; the further parts are its variants from `benchmarks.stretched_parts`. The
queries are new simulated scans and the rendered photos, all of library parts. Times are processor seconds on
one thread (set PARTSIGHT_THREADS=1), less those of deriving a variant's records.
"""

import argparse
import json
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.processes import PARTSIGHT, measure_process
from benchmarks.scan_cases import generate_station_cases, read_near_duplicates
from benchmarks.stretched_parts import SEPARATOR, StretchedPartStore, draw_stretches
from partsight import Catalogue
from partsight.catalogue.part_store import INDEX_DIRECTORY_SUFFIX
from partsight.files.cad.mesh_formats import encode_point_cloud_ply
from partsight.geometry.mesh.shape_similarity import classify_shape_relation
from partsight.identification.photos.retrieval import retriever as photo_retrieval
from partsight.identification.scans import candidate_retrieval as scan_retrieval
from partsight.jobs.catalogue import get_services
from partsight.jobs.parts.indexing import store_indexes
from tests.generators.files import write_file

SCAN_SEED = 600_000
MAX_DUPLICATE_ANISOTROPY = 1.05  # Without a scale, a variant with these proportions is the same shape.


@dataclass(frozen=True)
class Case:
    group: str
    path: Path
    expected_parts: set
    mm_per_pixel: float | None = None


def list_cases(library, options):
    """Return the cases of `options`, writing the simulated scans of `library` to its work directory."""
    duplicates, directory, cases = read_near_duplicates(options.data), options.data / "photos/rendered", []
    manifest = options.work / f"scans-{options.scans}.json"
    if not manifest.exists():
        parts = []
        for number, case in enumerate(generate_station_cases(library, SCAN_SEED, options.scans)):
            write_file(
                options.work / f"scan-{number}.ply", encode_point_cloud_ply(case.simulated.scan.points)
            )
            parts.append(case.part)
        manifest.write_text(json.dumps(parts))
    for number, part in enumerate(json.loads(manifest.read_text())):
        cases.append(Case("scan", options.work / f"scan-{number}.ply", {part}))
    for row in map(json.loads, (directory / "truth.jsonl").read_text().splitlines()[: options.photos]):
        group = "photo with a scale" if row.get("mm_per_pixel") else "photo without"
        cases.append(Case(group, directory / row["file"], set(row["right"]), row.get("mm_per_pixel")))
    for case in cases:
        case.expected_parts.update([duplicates[part] for part in case.expected_parts if part in duplicates])
    return cases


def is_duplicate(snapshot, part, case):
    """Return whether `part` is an expected one of `case`, or has its shape as far as `case` can show."""
    source, _, number = part.partition(SEPARATOR)
    if not number:
        return part in case.expected_parts
    stretch = draw_stretches()[int(number)]
    if case.group == "photo without" and stretch.max() / stretch.min() < MAX_DUPLICATE_ANISOTROPY:
        return source in case.expected_parts
    model = snapshot.get_model(part)
    return classify_shape_relation(model, snapshot.get_model(min(case.expected_parts))) == "duplicate"


def measure_warm_queries(services, cases):
    """Print the rates and times of `cases`, each run once."""
    results, snapshot = {}, services.get_snapshot()
    for case in (cases[0], cases[-1]):  # Loads the kernels.
        services.identify_objects(case.path, mm_per_pixel=case.mm_per_pixel)
    for case in cases:
        started = time.process_time() - services.store.derivation_s
        objects = services.identify_objects(case.path, mm_per_pixel=case.mm_per_pixel)
        seconds = time.process_time() - services.store.derivation_s - started
        part = objects[0][0].candidates[0].part if objects else ""
        is_first = is_duplicate(snapshot, part, case)
        is_identified = bool(objects) and objects[0][0].status == "identified"
        is_related = is_first or part.partition(SEPARATOR)[0] in case.expected_parts
        row = is_first, is_related, is_identified, is_identified and not is_first, seconds
        results.setdefault(case.group, []).append(row)
    print(f"  {'':20} cases  first  or a variant  identified  wrongly  median s  90% under")
    for group, rows in results.items():
        *flags, seconds = np.transpose(rows)
        counts = "".join(
            f"{int(flag.sum()):{width}}" for flag, width in zip(flags, (7, 14, 12, 9), strict=True)
        )
        print(
            f"  {group:20} {len(rows):5}{counts}{np.median(seconds):10.2f}{np.quantile(seconds, 0.9):11.2f}"
        )


def measure_one_off_query(location, case):
    """Print the time and peak resident memory of the command `identify` on `case`, mapped pages included."""
    scale = () if case.mm_per_pixel is None else ("--mm-per-pixel", str(case.mm_per_pixel))
    started = os.times()
    run = measure_process(*PARTSIGHT, "identify", case.path, "--catalogue", location, *scale)
    if run.exit_status > 1:
        raise RuntimeError(f"`identify` failed on {case.path}.")
    seconds = sum(os.times()[2:4]) - started.children_user - started.children_system
    print(f"  one-off, {case.group}: {seconds:.2f} s, {run.peak_mb:.0f} MB")


def measure_catalogue(location, source_count, part_count, cases):
    """Extend the catalogue at `location` to `part_count` parts, and print its warm figures.

    Return a case of each group, for which all the records that it reads are now stored.
    """
    with Catalogue(location) as catalogue:
        services = get_services(catalogue)
        services.store = StretchedPartStore(services.database, source_count)
        services.store.add_variants(part_count)
        store_indexes(services.get_snapshot())
        index_paths = Path(f"{location}{INDEX_DIRECTORY_SUFFIX}").glob("*/*")
        index_mb = sum(path.stat().st_size for path in index_paths) / 1e6
        print(f"{part_count:,} parts: {index_mb:.0f} MB of indexes")
        one_off_cases = list({case.group: case for case in reversed(cases)}.values())
        services.store.derived_records.clear()
        for case in one_off_cases:
            services.identify_objects(case.path, mm_per_pixel=case.mm_per_pixel)
        services.store.store_derived_records()
        measure_warm_queries(services, cases)
    return one_off_cases


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("library", type=Path)
    parser.add_argument("work", type=Path, help="output directory for the catalogues and scans")
    parser.add_argument("--parts", type=int, nargs="+", default=[1000, 10_000, 30_000, 100_000])
    parser.add_argument("--scans", type=int, default=66)
    parser.add_argument("--photos", type=int, default=70)
    parser.add_argument("--without-memory", action="store_true", help="give the geons no weight")
    options = parser.parse_args()
    if options.without_memory:
        scan_retrieval.GEON_WEIGHT = photo_retrieval.GEON_WEIGHT = photo_retrieval.PREFILTER_GEON_WEIGHT = 0
        photo_retrieval.MAX_PREFILTERED_PARTS = max(options.parts)
    options.work.mkdir(parents=True, exist_ok=True)
    with Catalogue(options.library) as catalogue:
        source_count, cases = (
            len(catalogue.names),
            list_cases(get_services(catalogue).get_snapshot(), options),
        )
    previous = options.library
    for part_count in options.parts:
        location = options.work / f"p{part_count}.db"
        if not location.exists():
            shutil.copy(previous, location)
            if (index := Path(f"{previous}{INDEX_DIRECTORY_SUFFIX}")).exists():
                shutil.copytree(index, f"{location}{INDEX_DIRECTORY_SUFFIX}")
        one_off_cases = measure_catalogue(location, source_count, part_count, cases)
        for case in () if options.without_memory else one_off_cases:
            measure_one_off_query(location, case)
        previous = location


if __name__ == "__main__":
    main()
