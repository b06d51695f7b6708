"""Times adding, opening and identifying on the CAD library, optionally extended with stretched copies.

python -m benchmarks.catalogue CAD_DIR WORK_DIR [--parts 10000]
"""

import argparse
import json
import shutil
import statistics
import time
from pathlib import Path

import numpy as np

from benchmarks.processes import PARTSIGHT, measure_process
from partsight import Catalogue
from partsight.demo.demo_parts import make_washer
from partsight.files.cad.mesh_formats import encode_point_cloud_ply, encode_stl
from partsight.files.input_file import InputFile
from partsight.geometry.model import Model
from partsight.geometry.scan_simulator import simulate_scan
from partsight.imaging.render import Camera, render_shaded_image
from partsight.jobs.catalogue import get_services
from tests.generators.files import write_file

CASE_COUNT = 20  # Enough for a stable median.
TEMPORARY_PART = "added-concurrently"
MAX_COPIED_TRIANGLES = 1000  # Keeps the run short; the library itself has the large meshes.


def measure_add(directory, location):
    """Run `partsight add` on `directory`, and print its time, peak memory and storage per part."""
    initial_bytes = location.stat().st_size if location.exists() else 0
    run = measure_process(*PARTSIGHT, "add", directory, "--catalogue", location, "--json")
    results = [json.loads(line) for line in run.stdout.splitlines()]
    part_count = sum(len(result["parts"]) for result in results if result.get("changed"))
    error_count = sum("error" in result for result in results)
    print(
        f"add {directory.name}: {part_count:,} parts, {error_count} errors, "
        f"{run.duration_s:.1f} s, {run.peak_mb:.0f} MB"
    )
    if part_count:
        cad_bytes = sum(Path(result["file"]).stat().st_size for result in results if result.get("changed"))
        added_bytes = location.stat().st_size - initial_bytes
        print(
            f"  {1000 * run.duration_s / part_count:.0f} ms "
            f"and {added_bytes / part_count / 1e3:.0f} KB a part, ",
            end="",
        )
        print(
            f"the compressed CAD included; "
            f"the files themselves take {cad_bytes / part_count / 1e3:.0f} KB a part"
        )


def generate_cases(catalogue):
    """Yield (part name, single-view scan points, rendered photo) for `CASE_COUNT` random parts."""
    for seed, name in enumerate(np.random.default_rng(7).choice(catalogue.names, CASE_COUNT, replace=False)):
        model = get_services(catalogue).load_model(name)
        camera = Camera.from_vertices(
            model.vertices, (1024, 768), distance_mm=4 * model.diagonal_mm, fill=0.6
        )
        image = render_shaded_image(model.vertices, model.triangles, camera, background=(225, 222, 215))
        yield name, simulate_scan(model, seed, table=True).scan.points, image


def measure_identify(location, cases, work_directory):
    """Print the times to open and index the catalogue at `location`, and to identify `cases` in it."""
    start_time = time.perf_counter()
    with Catalogue(location) as catalogue:
        part_count, open_time = len(catalogue.names), time.perf_counter()
        catalogue.warm()
        index_time = time.perf_counter()
        print(
            f"{part_count:,} parts: opened in {open_time - start_time:.2f} s, "
            f"indexes in {index_time - open_time:.2f} s"
        )
        for column, kind in ((1, "scan"), (2, "photo")):
            catalogue.identify(cases[0][column])
            durations_s, correct_count = [], 0
            for case in cases:
                start_time = time.perf_counter()
                objects = catalogue.identify(case[column])
                durations_s.append(time.perf_counter() - start_time)
                correct_count += bool(objects) and objects[0].candidates[0].part == case[0]
            print(
                f"  a {kind}: median {statistics.median(durations_s):.2f} s, "
                f"{correct_count} of {len(cases)} first"
            )
        with Catalogue(location) as other_catalogue:
            other_catalogue.add(InputFile(f"{TEMPORARY_PART}.stl", encode_stl(make_washer())))
            start_time = time.perf_counter()
            catalogue.warm()
            print(f"  refresh after another station's new part: {time.perf_counter() - start_time:.2f} s")
            other_catalogue.remove(TEMPORARY_PART)
    write_file(scan := work_directory / "scan.ply", encode_point_cloud_ply(cases[0][1]))
    run = measure_process(*PARTSIGHT, "identify", scan, "--catalogue", location)
    print(f"  `partsight identify` as a whole process: {run.duration_s:.1f} s, {run.peak_mb:.0f} MB")


def write_stretched_parts(catalogue, count, directory):
    """Write `count` randomly stretched copies of the small parts of `catalogue` to `directory`."""
    rng = np.random.default_rng(0)
    names = [part.name for part in catalogue.parts() if part.triangles <= MAX_COPIED_TRIANGLES]
    for first_number, name in enumerate(names):
        model = get_services(catalogue).load_model(name)
        for number in range(first_number, count, len(names)):
            transverse_scale, axial_scale = np.exp(rng.uniform(0.08, 0.5, 2) * rng.choice((-1, 1), 2))
            stretched = Model(
                model.vertices * rng.permutation((transverse_scale, transverse_scale, axial_scale)),
                model.triangles,
            )
            write_file(directory / f"stretched-{number}.stl", encode_stl(stretched))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cad", type=Path)
    parser.add_argument("work", type=Path, help="output directory for library.db and larger.db")
    parser.add_argument("--parts", type=int, default=0, help="also measure at this many parts")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    location = options.work / "library.db"
    measure_add(options.cad / "library", location)
    measure_add(options.cad / "library", location)
    with Catalogue(location) as catalogue:
        cases, extra_count = list(generate_cases(catalogue)), options.parts - len(catalogue.names)
        if extra_count > 0:
            write_stretched_parts(catalogue, extra_count, options.work / "stretched")
    measure_identify(location, cases, options.work)
    if extra_count > 0:
        larger_location = options.work / "larger.db"
        if not larger_location.exists():
            shutil.copy(location, larger_location)
        measure_add(options.work / "stretched", larger_location)
        measure_identify(larger_location, cases, options.work)


if __name__ == "__main__":
    main()
