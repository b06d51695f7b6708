"""Small and large inputs for every feature, made from a seed that nothing was tuned to."""

import uuid
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.deviations import sample_noisy_points
from benchmarks.mixture import make_mixture_samples
from partsight.files.cad.mesh_formats import encode_point_cloud_ply, encode_stl
from partsight.files.tables.csv_io import format_csv
from partsight.geometry.scan_simulator import simulate_scan
from partsight.jobs.catalogue import get_services
from partsight.marks.writing import write_symbol
from tests.generators import marks, photos
from tests.generators.files import write_file
from tests.generators.piles import simulate_pile

STORED_INSPECTION_COUNTS = (100, 1000)


@dataclass(frozen=True)
class BenchmarkJob:
    """One feature to time on one input file; `size` describes the input."""

    feature: str
    size: str
    file: str
    is_small: bool
    output: str  # A path without a suffix, for the files that it writes.
    options: dict = field(default_factory=dict)  # As the HTTP API's fields.
    model: str | None = None  # The STL file of the part, for a peer.


def make_jobs(
    catalogue, library: Path, work_directory: Path, seed: int, features, *, small_only: bool
) -> list[BenchmarkJob]:
    """Write the inputs of `features` to `work_directory`, and return their jobs.

    Each generator yields (size, file): a small input, then large ones, which `small_only` never creates.
    """
    parts = [part.name for part in catalogue.parts() if 20 < part.extent_mm[-1] < 90]
    names = [str(name) for name in np.random.default_rng(seed).choice(parts, 6, replace=False)]
    models = [get_services(catalogue).load_model(name) for name in names]
    write_file(model := work_directory / "model.stl", encode_stl(models[0]))

    output = str(work_directory / "output")

    def take_inputs(inputs):
        return list(islice(inputs, 1 if small_only else None))

    def create_jobs(feature, inputs, **job_fields):
        return [
            BenchmarkJob(feature, size, str(file), index == 0, output, **job_fields)
            for index, (size, file) in enumerate(take_inputs(inputs))
        ]

    scans = cache(lambda: take_inputs(_write_scans(models[0], work_directory, seed)))
    mark_photos = cache(lambda: take_inputs(_write_mark_photos(work_directory, np.random.default_rng(seed))))
    piles = cache(lambda: take_inputs(_write_piles(names, models, work_directory, seed)))
    entry_id = cache(lambda: _store_inspections(catalogue, scans()[0][1], names[0]))

    def create_history_jobs(feature, make_options):
        entry_id()
        return [
            BenchmarkJob(feature, f"{count:,} entries", str(model), index == 0, output, make_options(count))
            for index, count in enumerate(take_inputs(STORED_INSPECTION_COUNTS))
        ]

    factory_by_feature = {
        "read": lambda: create_jobs("read", mark_photos()),
        "grade": lambda: create_jobs(
            "grade", mark_photos(), options={"grade": "15415", "symbologies": "all"}
        ),
        "identify": lambda: [
            *create_jobs("identify", _write_tray_photos(models, work_directory, seed)),
            *create_jobs("identify", scans(), model=str(model)),
            *create_jobs("identify", piles()),
        ],
        "recall": lambda: create_jobs("recall", scans()[:2]),
        "inspect": lambda: create_jobs("inspect", scans()[:2], options={"part": names[0]}, model=str(model)),
        "merge": lambda: create_jobs("merge", scans()[:2], options={"part": names[0], "merge": True}),
        "each": lambda: create_jobs("each", piles(), options={"each": True}),
        "features": lambda: create_jobs("features", _select_step_files(library)),
        "teach": lambda: create_jobs("teach", scans()[:2]),
        "report": lambda: create_jobs(
            "report", [("one first article", model)], options={"entry": entry_id()}
        ),
        "stats": lambda: create_history_jobs("stats", lambda count: {"part": names[0], "last": count}),
        "history": lambda: create_history_jobs("history", lambda count: {"search": "SN-", "limit": count}),
        "gauge-study": lambda: create_jobs("gauge-study", _write_gauge_studies(work_directory, seed)),
        "geons": lambda: create_jobs("geons", _select_step_files(library)),
        "add": lambda: create_jobs("add", _select_step_files(library)),
        "register": lambda: create_jobs("register", _write_registers(work_directory)),
        "deviations": lambda: create_jobs(
            "deviations", _write_near_surface_points(models[0], work_directory, seed), model=str(model)
        ),
        "mixture": lambda: create_jobs(
            "mixture", _write_bit_tables(work_directory, np.random.default_rng(seed))
        ),
    }
    return [job for feature in features for job in factory_by_feature[feature]()]


def _select_step_files(library):
    steps = sorted(library.rglob("*.step"), key=lambda path: path.stat().st_size)
    return ("median STEP", steps[len(steps) // 2]), ("largest STEP", steps[-1])


def _write_mark_photos(work_directory, rng):
    for height, width in ((480, 640), (3000, 4000)):
        photo = marks.render_mark_photo(
            write_symbol("SN-2027-000123"), marks.MarkRenderOptions(), rng, (height, width)
        )
        Image.fromarray(photo.grey).save(file := work_directory / f"mark-{width}.jpg", quality=90)
        yield f"{width} x {height}", file


def _write_tray_photos(models, work_directory, seed):
    for count, size, fill in ((1, (640, 480), 0.5), (6, (4000, 3000), 0.8)):
        rgb = photos.render_part_photo(
            models[:count], seed, size=(1600, 1200), fill=fill, tilt_degrees=20
        ).rgb
        Image.fromarray(cv2.resize(rgb, size)).save(file := work_directory / f"tray-{count}.jpg", quality=90)
        yield f"photo, {size[0]} x {size[1]}, {count} part{'s' * (count > 1)}", file


def _write_scans(model, work_directory, seed):
    for count in (50_000, 2_000_000):
        spacing = np.sqrt(model.areas.sum() / count)
        points = simulate_scan(model, seed, all_round=True, noise_mm=0.02, spacing_mm=spacing).scan.points
        write_file(file := work_directory / f"scan-{count}.ply", encode_point_cloud_ply(points))
        yield f"PLY, {len(points):,} points", file
    np.savetxt(file := work_directory / "scan.xyz", points, "%.4f")
    yield f"text, {len(points):,} points", file


def _write_piles(names, models, work_directory, seed):
    for side_px in (380, 1200):
        points = simulate_pile(list(zip(names, models, strict=True)), seed, side_px=side_px).scan.points
        write_file(file := work_directory / f"pile-{side_px}.ply", encode_point_cloud_ply(points))
        yield f"pile of {len(models)}, {len(points):,} points", file


def _store_inspections(catalogue, scan_file, part):
    """Inspect `scan_file`, store copies of the result under other serials, and return the entry's id."""
    entry = catalogue.history.get_entry(catalogue.inspect(scan_file, part=part).entry_id)
    serials = (f"SN-{number:05}" for number in range(STORED_INSPECTION_COUNTS[-1]))
    catalogue.history.record([replace(entry, id=uuid.uuid4().hex, serial=serial) for serial in serials])
    return entry.id


def _write_gauge_studies(work_directory, seed):
    for part_count in (10, 100):
        values = np.random.default_rng(seed).normal(
            np.arange(part_count)[:, None, None], 0.1, (part_count, 3, 3)
        )
        rows = ((*index, value) for index, value in np.ndenumerate(values))
        table = format_csv(("part", "operator", "trial", "value"), rows)
        write_file(file := work_directory / f"gauge-{part_count}.csv", table)
        yield f"{values.size} readings", file


def _write_registers(work_directory):
    for count in (1000, 1_000_000):
        rows = ((f"SN-{count}-{number:07}", f"part-{number % 50}") for number in range(count))
        write_file(file := work_directory / f"register-{count}.csv", format_csv(("payload", "part"), rows))
        yield f"{count:,} payloads", file


def _write_near_surface_points(model, work_directory, seed):
    for count in (10_000, 1_000_000):
        np.save(file := work_directory / f"near-{count}.npy", sample_noisy_points(model, count, seed))
        yield f"{count:,} points", file


def _write_bit_tables(work_directory, rng):
    for object_count in (1000, 50_000):
        header = ",".join(f"bit{number}" for number in range(256))
        bits = make_mixture_samples(object_count, 256, 8, rng)
        np.savetxt(
            file := work_directory / f"bits-{object_count}.csv", bits, "%d", ",", header=header, comments=""
        )
        np.save(f"{file}.npy", bits.astype(np.float32))
        yield f"{object_count:,} x 256", file
