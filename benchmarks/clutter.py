"""Identification of touching and overlapping parts in photos: rates, wrong answers and time.

python -m benchmarks.clutter DATA_DIR --catalogue PATH [--cache DIRECTORY] [--cases 30] [--only SET...]

The sets are `clutter` and `lmo` (shared; every third frame of `lmo` and the last third of `clutter` are held
out), `generated` (benches with parts that the fit has not seen), `empty` (benches with no part) and
`catalogue` (`clutter` without a batch). `benchmarks.clutter_weights` fits the score.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import partsight
from benchmarks.clutter_cases import (
    FIRST_HELD_OUT_SEED,
    Case,
    CaseSource,
    add_source_arguments,
    is_desk,
    read_shared_cases,
)
from partsight.identification.photos.index import PhotoIndex
from partsight.jobs.catalogue import get_services
from tests.generators.clutter import BENCH_TEXTURES, render_bench_photo

MIN_VISIBLE_FRACTION, MIN_BOX_OVERLAP = 0.7, 0.4
SET_NAMES = ("clutter", "lmo", "generated", "empty", "catalogue")


def compute_box_overlap(first, second):
    """Return the intersection over union of two boxes, or 1 if `second` is unknown."""
    if second is None:
        return 1.0
    corners = np.reshape([first, second], (2, 2, 2))
    intersection = np.maximum(corners[:, 1].min(axis=0) - corners[:, 0].max(axis=0), 0).prod()
    return intersection / (np.diff(corners, axis=1).prod(axis=2).sum() - intersection)


def count_outcomes(case, identities, get_correct_names):
    """Return the counts of expected, identified and wrong parts among the `identities` in `case`."""
    remaining = sorted(case.photo.parts, key=lambda part: -part.visible_fraction)
    absent = [part for part in remaining if case.batch and not get_correct_names(part.name) & set(case.batch)]
    expected = [
        part for part in remaining if part.visible_fraction >= MIN_VISIBLE_FRACTION and part not in absent
    ]
    counts = Counter(expected=len(expected), absent=len(absent), objects=len(identities))
    for identity in (each for each in identities if each.status == "identified"):
        near = [part for part in remaining if compute_box_overlap(identity.box, part.box) > MIN_BOX_OVERLAP]
        part = next((part for part in near if part.name in get_correct_names(identity.part)), None)
        counts.update(answers=1, identified=part in expected, wrong=part is None)
        if part is None:
            counts["absent identified"] += any(part in absent for part in near)
            print(f"  wrong in {case.label}: {identity.part} at {identity.box}")
        else:
            remaining.remove(part)
    return counts


def evaluate_cases(label, index, cases, get_correct_names):
    """Print the rates and times of `index` on `cases`, if there are any."""
    counts, seconds = Counter(), []
    for case in cases:
        start, start_cpu = time.perf_counter(), time.process_time()
        identities = index.identify(case.photo.rgb, among=case.batch)
        seconds.append((time.perf_counter() - start, time.process_time() - start_cpu))
        counts.update(count_outcomes(case, identities, get_correct_names))
    if not seconds:
        return
    wall_s, cpu_s = np.median(seconds, axis=0)
    print(
        f"{label}: identified {counts['identified']} of {counts['expected']}; wrong {counts['wrong']} of "
        f"{counts['answers']} answers, on {counts['absent identified']} of {counts['absent']} parts "
        f"outside the batch; {counts['objects']} objects in {len(seconds)} photos; "
        f"median {wall_s:.2f} s ({cpu_s:.2f} s CPU), slowest {max(seconds)[0]:.2f} s",
        flush=True,
    )


def evaluate_linemod(directory, held_out_labels):
    """Print the rates on the Linemod-Occluded frames in `directory`, among their eight models."""
    with (
        tempfile.TemporaryDirectory() as temporary,
        partsight.Catalogue(Path(temporary, "a.db")) as catalogue,
    ):
        catalogue.add(directory / "models")
        index, cases = PhotoIndex(get_services(catalogue).get_snapshot()), read_shared_cases(directory, None)
        for label, is_held_out in held_out_labels.items():
            chosen = [
                case for number, case in enumerate(cases) if (number % 3 == 2 or number == 19) == is_held_out
            ]
            evaluate_cases(f"lmo, {label}", index, chosen, lambda name: {name})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_source_arguments(parser)
    parser.add_argument("--cases", type=int, default=30)
    parser.add_argument("--only", nargs="+", choices=SET_NAMES, default=SET_NAMES)
    parser.add_argument("--in-view", action="store_true", help="skip the held-out shared photos")
    options = parser.parse_args()
    source = CaseSource(options.data, options.catalogue, options.cache)
    index, shared = (
        PhotoIndex(source.snapshot),
        read_shared_cases(options.data / "photos/clutter", source.shared_batch),
    )
    held_out_labels = {"in view": False} if options.in_view else {"in view": False, "held out": True}
    seeds = [
        seed
        for seed in range(FIRST_HELD_OUT_SEED, FIRST_HELD_OUT_SEED + 2 * options.cases)
        if not is_desk(seed)
    ]
    empty = (
        Case(kind, render_bench_photo([], 0, texture=kind), source.shared_batch) for kind in BENCH_TEXTURES
    )
    sets = {
        "clutter": {
            f"clutter, {label}": shared[6:] if flag else shared[:6] for label, flag in held_out_labels.items()
        },
        "generated": {"generated": source.generate_cases(seeds[: options.cases])},
        "empty": {"empty": empty},
        "catalogue": {
            "clutter, no batch": [
                Case(each.label, each.photo, None) for each in shared[: 6 if options.in_view else None]
            ]
        },
    }
    for name in options.only:
        if name == "lmo":
            evaluate_linemod(options.data / "photos/lmo", held_out_labels)
        for label, cases in sets.get(name, {}).items():
            evaluate_cases(label, index, cases, source.get_correct_names)


if __name__ == "__main__":
    main()
