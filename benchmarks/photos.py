"""Identification in photos: each set's rates, what each step adds, unknown parts, calibration and time.

python -m benchmarks.photos DATA_DIR CAD_DIR [--catalogue PATH] [--every N] [--only SECTION ...]

The catalogues of the real sets are kept beside the library's.
"""

import argparse
import json
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, groupby, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

import partsight
from benchmarks.calibration import format_calibration_table
from benchmarks.photo_cases import load_display_model
from benchmarks.scan_cases import open_library, read_near_duplicates
from partsight.files.images.loader import load_rgb_image
from partsight.identification.photos.index import PhotoIndex
from partsight.identification.photos.records import build_photo_records
from partsight.identification.photos.segmented_image import SegmentedImage
from tests.generators.catalogue_view import BulkQueryMixin
from tests.generators.photos import render_empty_bench, render_part_photo
from tests.generators.textures import TEXTURES, create_texture

REAL_SETS = ("odri-printed", "lego-topdown", "lego-booth")
SECTIONS = (*REAL_SETS, "rendered", "absent", "fresh", "touching", "surfaces", "taught", "large")
METAL_FRACTION = 0.3
SCENE_SIZE_PX, SCENE_CANDIDATE_COUNT = (520, 400), 50
BRICK_LENGTHS_MM = {"3710": 32, "3021": 24}  # Two of either resemble a 64 mm part of their catalogue.
TAUGHT_STEP = 5  # Every fifth photo of a part teaches it: six in all.
TILT_DEGREES = (20, 55)


@dataclass(frozen=True)
class PhotoCase:
    group: str
    photo: object  # A path or an RGB array.
    expected_parts: set
    mm_per_pixel: float | None = None
    box: list | None = None  # Selects one object in a photo of several.


class PhotoBenchmark:
    def __init__(self, options):
        self.options, self.directory = options, options.data / "photos"
        self.batch = (self.directory / "rendered/batch.txt").read_text().splitlines()
        self._library = None

    @property
    def library(self):
        self._library = self._library or open_library(self.options.catalogue, self.options.cad / "library")
        return self._library

    def run_real_set(self, name):
        """Report on the real photos of the set `name`, against that set's catalogue."""
        index = PhotoIndex(self._open_real_set(name))
        rows = [row for row in _read_ground_truth(self.directory) if row["set"] == name]
        cases = [
            PhotoCase(name, self.directory / row["file"], {row["part"]}, None, row.get("bbox_xyxy"))
            for row in rows
        ]
        _print_report(_evaluate_cases(index, cases[self.options.start :: self.options.every]))

    def run_rendered(self):
        """Report on the rendered photos, among the parts of the batch."""
        _print_report(_evaluate_cases(PhotoIndex(self.library), self._load_rendered_cases(), self.batch))

    def run_absent(self):
        """Report on the rendered photos with the expected part excluded: every `identified` is wrong."""
        index = PhotoIndex(self.library)
        results = [
            result
            for case in self._load_rendered_cases()
            for result in _evaluate_cases(
                index, [case], [name for name in self.batch if name not in case.expected_parts]
            )
        ]
        _print_rates(results)

    def run_fresh(self):
        """Report on newly rendered photos of parts outside the batch, and time building their records."""
        rng, duplicates = np.random.default_rng(self.options.seed), read_near_duplicates(self.options.data)
        held_out = sorted(set(self.library.names) - set(self.batch))
        names = rng.choice(held_out, len(self.batch), replace=False).tolist()
        cases = []
        for case_index, name in enumerate(names[: self.options.cases]):
            tilt, metal = case_index % 2 * rng.uniform(*TILT_DEGREES), rng.random() < METAL_FRACTION
            photo = render_part_photo(
                [self.library.get_model(name)],
                self.options.seed + case_index,
                tilt_degrees=tilt,
                metal=metal,
                fill=0.6,
            )
            group, scale = ("oblique", None) if tilt else ("overhead", photo.mm_per_pixel)
            cases.append(PhotoCase(f"fresh, {group}", photo.rgb, {name, duplicates.get(name)}, scale))
        _print_report(_evaluate_cases(PhotoIndex(self.library), cases, names))
        models = [self.library.get_model(name) for name in names[:20]]
        started = time.process_time()
        for model in models:
            build_photo_records(model)
        print(f"Records: {1000 * (time.process_time() - started) / len(models):.0f} ms a part")

    def run_touching(self):
        """Report on real bricks pasted end to end, and on rendered parts that touch."""
        index = PhotoIndex(self._open_real_set("lego-topdown"))
        rows = [row for row in _read_ground_truth(self.directory) if row["part"] in BRICK_LENGTHS_MM]
        scenes = []
        for first, second in list(pairwise(rows))[:: 4 * self.options.every]:
            if first["part"] == second["part"]:
                rgb, length_px = _paste_end_to_end(
                    *(load_rgb_image(self.directory / row["file"]) for row in (first, second))
                )
                scale = BRICK_LENGTHS_MM[first["part"]] / length_px if len(scenes) % 2 else None
                scenes.append((index.identify(rgb, mm_per_pixel=scale), [first["part"]] * 2))
        _print_scene_rates("real, end to end", scenes)
        index = PhotoIndex(self.library)
        for contact in ("point", "flush"):
            scenes = []
            for seed, among, names in self._draw_scenes(2):
                names = [names[0]] * 2 if contact == "flush" else names
                photo = self._render_scene(names, seed, contact=contact, fill=0.85)
                scenes.append(
                    (index.identify(photo.rgb, mm_per_pixel=photo.mm_per_pixel, among=among), names)
                )
            _print_scene_rates(f"rendered, {contact}", scenes)

    def run_surfaces(self):
        """Report on rendered parts on each texture, with and without the empty bench, and on that alone."""
        index, scenes = PhotoIndex(self.library), defaultdict(list)
        for (seed, among, names), kind in zip(self._draw_scenes(2), cycle(TEXTURES)):
            bench, texture = (
                np.random.default_rng(seed).uniform(0.1, 0.5) * np.ones(3),
                create_texture(kind, SCENE_SIZE_PX, seed),
            )
            photo = self._render_scene(names, seed, texture=texture, bench=bench, fill=0.95, spacing=1.4)
            empty_bench = render_empty_bench(seed + 1, bench, texture, SCENE_SIZE_PX)
            identify = partial(index.identify, mm_per_pixel=photo.mm_per_pixel, among=among)
            scenes[kind].append((identify(photo.rgb), names))
            scenes["with empty bench"].append((identify(photo.rgb, empty_bench=empty_bench), names))
            scenes["empty"].append((identify(empty_bench), []))
        for group, results in scenes.items():
            _print_scene_rates(group, results)

    def run_taught(self):
        """Report on the real bricks from above, each taught from a few photos, and with it left out."""
        paths_by_part = defaultdict(list)
        for row in _read_ground_truth(self.directory):
            if row["set"] == "lego-topdown":
                paths_by_part[row["part"]].append(self.directory / row["file"])
        present, absent = [], []
        with (
            TemporaryDirectory() as directory,
            partsight.Catalogue(Path(directory, "taught.db")) as catalogue,
        ):
            for part, paths in paths_by_part.items():
                padded = (
                    np.pad(load_rgb_image(path), ((16, 16), (16, 16), (0, 0)), "maximum")
                    for path in paths[::TAUGHT_STEP]
                )
                catalogue.teach(part, *padded)
            for part, paths in paths_by_part.items():
                others = [name for name in paths_by_part if name != part]
                for path in [path for path in paths if path not in paths[::TAUGHT_STEP]][
                    :: self.options.every
                ]:
                    present.append((catalogue.identify(path), [part]))
                    absent.append((catalogue.identify(path, among=others), [part]))
        _print_scene_rates("taught", present)
        _print_scene_rates("not taught", absent)

    def _open_real_set(self, name):
        return open_library(
            self.options.catalogue.with_name(f"{name}.db"), self.options.cad / "models" / name
        )

    def _draw_scenes(self, part_count):
        """Yield the seed, the candidates and `part_count` parts of similar sizes for each generated scene."""
        for seed in range(self.options.seed, self.options.seed + self.options.scenes):
            among = (
                np.random.default_rng(seed).choice(self.batch, SCENE_CANDIDATE_COUNT, replace=False).tolist()
            )
            log_lengths = np.log([self.library.parts[name].extent_mm[-1] for name in among])
            nearest = np.argsort(abs(log_lengths - log_lengths[0]), kind="stable")[:part_count]
            yield seed, among, [among[index] for index in nearest]

    def _render_scene(self, names, seed, **options):
        models = [load_display_model(self.library, name) for name in names]
        return render_part_photo(models, seed, size=SCENE_SIZE_PX, **options)

    def run_large(self):
        """Report on the rendered photos among the whole library, and among ten copies of it."""
        duplicates = read_near_duplicates(self.options.data)
        cases = [
            replace(case, expected_parts=case.expected_parts | set(map(duplicates.get, case.expected_parts)))
            for case in self._load_rendered_cases()
        ]
        for library, step in ((self.library, 1), (_ReplicatedLibrary(self.library), 5)):
            started = time.process_time()
            index = PhotoIndex(library)
            print(
                f"{len(library.names)} parts; building the index took {time.process_time() - started:.1f} s"
            )
            _print_rates(_evaluate_cases(index, [replace(case, group="both") for case in cases[::step]]))

    def _load_rendered_cases(self):
        directory = self.directory / "rendered"
        return [
            PhotoCase(row["kind"], directory / row["file"], set(row["right"]), row.get("mm_per_pixel"))
            for row in _read_ground_truth(directory)[:: self.options.every]
        ]


class _ReplicatedLibrary(BulkQueryMixin):
    """Ten copies of each part, for timing only: the copies displace other retrieval candidates."""

    def __init__(self, library):
        self._library = library
        self.names = [f"{name}#{copy}" for name in library.names for copy in range(10)]

    def get_record(self, name, kind):
        return self._library.get_record(name.rpartition("#")[0], kind)

    def get_geons(self, name):
        return self._library.get_geons(name.rpartition("#")[0])


def _read_ground_truth(directory):
    return [json.loads(line) for line in (directory / "truth.jsonl").read_text().splitlines()]


def _paste_end_to_end(*photos):
    """Return the bricks on white in `photos` touching in a row, and the length of the first in pixels."""
    crops = []
    for rgb in photos:
        x, y, width, height = cv2.boundingRect((rgb.min(axis=2) < 200).view(np.uint8))
        crops.append(np.rot90(rgb[y : y + height, x : x + width], height > width))
    height = max(len(crop) for crop in crops)
    row = np.hstack(
        [np.pad(crop, ((0, height - len(crop)), (0, 0), (0, 0)), constant_values=255) for crop in crops]
    )
    return np.pad(row, ((80, 80), (60, 60), (0, 0)), constant_values=255), crops[0].shape[1]


def _print_scene_rates(group, scenes):
    """Print the counts of `scenes`, each a list of identities and the names of the parts that are there."""
    counts = Counter()
    for identities, names in scenes:
        identified = Counter(identity.part for identity in identities if identity.part)
        first = Counter(identity.candidates[0].part for identity in identities if identity.candidates)
        counts["parts"] += len(names)
        counts["first"] += (first & Counter(names)).total()
        counts["identified"] += (identified & Counter(names)).total()
        counts["wrongly"] += (identified - Counter(names)).total()
        counts["extra objects"] += max(len(identities) - len(names), 0)
    print(
        f"{group:18} {len(scenes):3} photos:",
        ", ".join(f"{count} {key}" for key, count in counts.items()),
        flush=True,
    )


def _evaluate_cases(index, cases, among=None):
    """Return a result row for each of `cases`. Cases with a box share one run on their photo."""
    results = []
    for _, photo_cases in groupby(cases, lambda case: str(case.photo) if case.box else id(case)):
        photo_cases = list(photo_cases)
        rgb, scale = load_rgb_image(photo_cases[0].photo), photo_cases[0].mm_per_pixel
        if not hasattr(index, "warm_up_result"):
            index.warm_up_result = index.identify(rgb, mm_per_pixel=scale, among=among)
        started = time.process_time()
        matches = index.match_objects(SegmentedImage.from_rgb(rgb, scale), among)
        seconds = (time.process_time() - started) / max(len(matches), 1)
        results += [_score_case(case, matches, seconds) for case in photo_cases]
    return results


def _score_case(case, matches, seconds):
    """Return the result row of `case`, from the match that overlaps its box most or else the largest."""
    if case.box:
        matches = sorted(matches, key=lambda match: -_compute_box_iou(match.identity.box, case.box))
    identity, rankings = (matches[0].identity, matches[0].rankings) if matches else (None, {})
    hits = (
        [candidate.part.partition("#")[0] in case.expected_parts for candidate in identity.candidates]
        if identity
        else [False]
    )
    status = identity.status if identity else "unknown"
    return {
        "group": case.group,
        "first": hits[0],
        "in 5": any(hits[:5]),
        "identified": status == "identified",
        "wrongly": status == "identified" and not hits[0],
        "ambiguous": status == "ambiguous",
        "unknown": status == "unknown",
        "probability": identity.candidates[0].probability if identity else 0.0,
        "seconds": seconds,
        "steps": {
            step: [name in case.expected_parts for name in names[:5]] for step, names in rankings.items()
        },
    }


def _compute_box_iou(first, second):
    low, high = np.maximum(first[:2], second[:2]), np.minimum(first[2:], second[2:])
    intersection = np.prod(np.maximum(high - low, 0))
    return intersection / (
        sum(np.prod(np.subtract(box[2:], box[:2])) for box in (first, second)) - intersection
    )


def _print_rates(results):
    """Print the accuracy, status rates and CPU time of each group of `results`."""
    columns = ("first", "in 5", "identified", "wrongly", "ambiguous", "unknown")
    print(f"{'':18} cases", *(f"{column:>10}" for column in columns), "  CPU s a part: mean, worst")
    groups = {result["group"]: [] for result in results}
    for result in results:
        groups[result["group"]].append(result)
    for group, rows in (groups | ({"both": results} if len(groups) > 1 else {})).items():
        seconds = [row["seconds"] for row in rows]
        rates = (f"{np.mean([row[column] for row in rows]):10.1%}" for column in columns)
        print(f"{group:18} {len(rows):5}", *rates, f"  {np.mean(seconds):.2f} {max(seconds):.2f}")


def _print_report(results):
    """Print the rates, the accuracy after each step, and the calibration table of `results`."""
    _print_rates(results)
    print(f"{'after':18}  first   in 5")
    for step in max((result["steps"] for result in results), key=len):
        hits = [result["steps"].get(step, [False]) for result in results]
        print(
            f"{step:18} {np.mean([hit[0] for hit in hits]):6.1%} {np.mean([any(hit) for hit in hits]):6.1%}"
        )
    print(
        format_calibration_table(
            [result["probability"] for result in results], [result["first"] for result in results]
        )
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cad", type=Path)
    parser.add_argument("--catalogue", type=Path, default=Path("library.db"))
    parser.add_argument("--every", type=int, default=1, help="take only every Nth shared photo")
    parser.add_argument("--start", type=int, default=0, help="the first real photo to take")
    parser.add_argument("--cases", type=int, default=100, help="fresh photos")
    parser.add_argument("--scenes", type=int, default=40, help="generated scenes of each kind")
    parser.add_argument("--seed", type=int, default=5000)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    options = parser.parse_args()
    benchmark = PhotoBenchmark(options)
    for section in options.only:
        print(f"\n== {section}", flush=True)
        if section in REAL_SETS:
            benchmark.run_real_set(section)
        else:
            getattr(benchmark, f"run_{section}")()


if __name__ == "__main__":
    main()
