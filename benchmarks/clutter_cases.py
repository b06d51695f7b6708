"""The photos of `benchmarks.clutter`: the shared sets, and generated ones that are cached on disk."""

import json
import pickle
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import partsight
from benchmarks.scan_cases import read_near_duplicates
from partsight.files.images.loader import load_rgb_image
from partsight.geometry.model import Model
from partsight.identification.photos.records import build_photo_records
from partsight.jobs.catalogue import get_services
from tests.generators.clutter import (
    ClutterPhoto,
    PhotographedPart,
    make_distractor,
    make_figurine,
    make_rough_scan,
    render_bench_photo,
    render_desk_photo,
)

BENCH_BATCH_SIZE, DESK_BATCH_SIZE, FIGURINE_COUNT = 50, 10, 60
SCAN_COUNT, MIN_SCAN_ASPECT = 20, 0.35  # Library parts that are catalogued from rough scans: compact ones.
FREE_FORM_PREFIXES = ("figurine/", "scan/")
SIZE_RANGE_MM, MAX_TRIANGLE_COUNT = (30, 130), 30_000
PHOTOS_PER_BATCH = 15
SCAN_NOISE_MM = 0.15  # A figurine is catalogued as if scanned.
ABSENT_PROBABILITY = 0.25  # That a part on a bench is outside the batch.
DESK_SEEDS = range(1000, 2000)
FIRST_HELD_OUT_SEED = 9000  # Photos from this seed on show parts that the fit has not seen.


@dataclass(frozen=True)
class Case:
    label: str
    photo: ClutterPhoto
    batch: list | None


def add_source_arguments(parser):
    """Add the arguments of `CaseSource` to `parser`."""
    parser.add_argument("data", type=Path)
    parser.add_argument("--catalogue", required=True, help="of DATA_DIR's cad/library")
    parser.add_argument("--cache", type=Path, help="a directory that keeps generated photos between runs")


def is_desk(seed):
    """Return whether the photo of `seed` is of a crowded desk rather than of a bench."""
    return seed % 3 == 2 or seed in DESK_SEEDS


def read_shared_cases(directory, batch):
    """Return the photos in `directory`, each to be searched for the part names `batch`."""
    cases = []
    for row in map(json.loads, (directory / "truth.jsonl").read_text().splitlines()):
        parts = [
            PhotographedPart(each["part"], each["visible"], each.get("bbox_xyxy")) for each in row["objects"]
        ]
        cases.append(Case(row["file"], ClutterPhoto(load_rgb_image(directory / row["file"]), parts), batch))
    return cases


class CaseSource:
    """Generates photos of a catalogue's parts and of free-form models. No part is in the shared batch."""

    def __init__(self, data_directory, catalogue_path, cache_directory=None):
        self._catalogue = partsight.Catalogue(catalogue_path)
        self._temporary_directory = tempfile.TemporaryDirectory()
        self._cache_directory = cache_directory or Path(self._temporary_directory.name)
        self._near_duplicates, self._free_forms = read_near_duplicates(data_directory), {}
        self.snapshot = get_services(self._catalogue).get_snapshot()
        self.shared_batch = (data_directory / "photos/clutter/batch.txt").read_text().splitlines()

    def get_correct_names(self, name):
        """Return `name` and its near duplicates."""
        pairs = [pair for pair in self._near_duplicates.items() if name in pair]
        return {name}.union(*pairs)

    def get_model(self, name):
        return (
            self._load_free_form(name)[0]
            if name.startswith(FREE_FORM_PREFIXES)
            else self.snapshot.get_model(name)
        )

    def get_record(self, name, kind):
        is_free_form = name.startswith(FREE_FORM_PREFIXES)
        return self._load_free_form(name)[1][kind] if is_free_form else self.snapshot.get_record(name, kind)

    def load_cached(self, key, compute_value, *arguments):
        """Return the value cached at the relative path `key`, or else `compute_value(*arguments)`."""
        path = self._cache_directory / key
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pickle.dumps(compute_value(*arguments)))
        return pickle.loads(path.read_bytes())

    def generate_cases(self, seeds):
        """Yield a photo for each of `seeds`."""
        return (self.load_cached(f"photos/{seed}", self._generate_case, seed) for seed in seeds)

    def _load_free_form(self, name):
        """Return the model that is photographed as `name`, and the records of its scan."""

        def build_free_form():
            if name.startswith("scan/"):
                model = self.snapshot.get_model(name.removeprefix("scan/"))
                return model, build_photo_records(make_rough_scan(model, np.random.default_rng(0)))
            model = make_figurine(int(name.removeprefix("figurine/")))
            noise_mm = np.random.default_rng(0).normal(0, SCAN_NOISE_MM, model.vertices.shape)
            return model, build_photo_records(Model(model.vertices + noise_mm, model.triangles))

        if name not in self._free_forms:
            self._free_forms[name] = self.load_cached(name, build_free_form)
        return self._free_forms[name]

    def _generate_case(self, seed):
        rng, batch_rng = (
            np.random.default_rng(seed),
            np.random.default_rng([seed // PHOTOS_PER_BATCH if seed not in DESK_SEEDS else seed // 3, 1]),
        )
        library_names = [
            name
            for name, part in self.snapshot.parts.items()
            if SIZE_RANGE_MM[0] < np.linalg.norm(part.extent_mm) < SIZE_RANGE_MM[1]
            and part.triangles < MAX_TRIANGLE_COUNT
            and name not in self.shared_batch
        ]
        names, figurines = (
            batch_rng.permutation(
                [name for index, name in enumerate(pool) if (index % 4 == 0) == (seed >= FIRST_HELD_OUT_SEED)]
            ).tolist()
            for pool in (library_names, [f"figurine/{index}" for index in range(FIGURINE_COUNT)])
        )
        if is_desk(seed):
            extents_mm = {name: self.snapshot.parts[name].extent_mm for name in sorted(names)}
            compact = [
                name for name, extent in extents_mm.items() if min(extent) > MIN_SCAN_ASPECT * max(extent)
            ]
            scanned = batch_rng.permutation(compact[:: len(compact) // SCAN_COUNT][:SCAN_COUNT])[:3].tolist()
            names = [name for name in names if name not in scanned]
            batch = figurines[:4] + [f"scan/{name}" for name in scanned] + names[: DESK_BATCH_SIZE - 7]
            others = rng.choice(figurines[4:16] + names[DESK_BATCH_SIZE:][:20], 7).tolist()
            members = rng.permutation(batch[:-2] + others + ["distractor"] * 7).tolist()
            render_photo = render_desk_photo
        else:
            batch, count = names[:BENCH_BATCH_SIZE], rng.integers(4, 9)
            is_absent = rng.random(count) < ABSENT_PROBABILITY
            members = np.where(
                is_absent, rng.choice(names[BENCH_BATCH_SIZE:], count), rng.choice(batch, count)
            )
            members, render_photo = members.tolist(), render_bench_photo
        named_models = [
            (name, make_distractor(rng) if name == "distractor" else self.get_model(name)) for name in members
        ]
        return Case(str(seed), render_photo(named_models, seed), batch)
