"""Accuracy of the quality grades: on generated symbols, and against verifiers' reports."""

import argparse
import json
import time
from pathlib import Path

import numpy as np

from partsight.files.images.loader import load_grey_pages
from partsight.marks.codec.sizes import SIZE_BY_SHAPE
from partsight.marks.grading.grader import grade_mark
from partsight.marks.grading.quality import Standard
from partsight.marks.reader import read_image
from partsight.marks.writing import write_symbol
from tests.generators.graded_marks import PrintOptions, corrupt_codewords, render_print
from tests.generators.marks import generate_serial

SHAPES = ((10, 10), (12, 12), (16, 16), (18, 18), (22, 22), (26, 26), (32, 32), (52, 52), (8, 32), (16, 36))
MAX_GRADE_DIFFERENCE = 0.5
PARAMETER_BY_REPORT_KEY = {
    "ANU": "axial_nonuniformity",
    "GNU": "grid_nonuniformity",
    "UEC": "unused_error_correction",
    "FPD": "fixed_pattern_damage",
}


def measure_generated(symbol_count: int, rng: np.random.Generator) -> None:
    """Print the largest error of each parameter over `symbol_count` symbols with random known defects."""
    errors, durations = [], []
    for _ in range(symbol_count):
        size = SIZE_BY_SHAPE[shape := SHAPES[rng.integers(len(SHAPES))]]
        ecc_count = size.ecc_codeword_count // size.block_count
        error_count = int(rng.integers(ecc_count // 3 + 1))
        dark = rng.uniform(0.03, 0.2)
        levels = rng.permutation([dark, rng.uniform(dark + 0.2, 0.95)])
        options = PrintOptions(
            *levels,
            pitch_px=rng.uniform(5, 12),
            stretch=rng.uniform(0.87, 1.15),
            growth=rng.uniform(-0.15, 0.15),
            rotation_degrees=rng.uniform(0, 360),
            blur=rng.uniform(0.03, 0.12),
            noise=rng.uniform(0, 3),
        )
        modules = corrupt_codewords(write_symbol(generate_serial(rng, shape), shape), error_count, rng)
        grey = render_print(modules, options, rng)
        for mark in read_image(grey, count=1).marks:
            start_time = time.process_time()
            parameters = grade_mark(grey, mark, Standard.PRINT).parameters
            durations.append(time.process_time() - start_time)
            expected = {
                "symbol_contrast": np.ptp(levels),
                "axial_nonuniformity": 2 * abs(options.stretch - 1) / (options.stretch + 1),
                "unused_error_correction": 1 - 2 * error_count / ecc_count,
                "grid_nonuniformity": 0,
                "print_growth": options.growth,
                "fixed_pattern_damage": 0,
            }
            errors.append({name: abs(parameters[name].value - value) for name, value in expected.items()})
    print(f"Read {len(errors)} of {symbol_count}; median grading time {1000 * np.median(durations):.1f} ms")
    for name in errors[0]:
        print(f"{name:26} largest error {max(error[name] for error in errors):.4f}")


def measure_verified(directory: Path) -> None:
    """Print our grades beside those in `truth.jsonl` of `directory`, and how many pictures agree."""
    reports = [json.loads(line) for line in (directory / "truth.jsonl").read_text().splitlines()]
    agreement_count = 0
    for report in reports:
        grey = load_grey_pages(directory / report["file"])[0]
        standard = Standard.PRINT_2011 if report["standard"].endswith("2011") else Standard.PRINT
        for mark in read_image(grey, count=1).marks:
            quality = grade_mark(grey, mark, standard)
            pairs = {
                key: (quality.parameters[name], report["parameters"][key]["grade"])
                for key, name in PARAMETER_BY_REPORT_KEY.items()
            }
            agreement_count += all(
                round(abs(ours.grade - theirs), 1) <= MAX_GRADE_DIFFERENCE for ours, theirs in pairs.values()
            )
            print(
                report["file"],
                *(f"{key} {ours.value:.3f} {ours.grade}/{theirs}" for key, (ours, theirs) in pairs.items()),
                f"growth {quality.measurements['horizontal_growth']:+.0%}/{report['bwg_h']}%",
                f"overall {quality.grade}/{report['formal_grade'].partition('/')[0]}",
                sep="  ",
            )
    print(f"All four grades within {MAX_GRADE_DIFFERENCE} on {agreement_count} of {len(reports)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="the number of generated symbols")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verified", type=Path, help="a directory of pictures with a truth.jsonl")
    arguments = parser.parse_args()
    if arguments.verified:
        measure_verified(arguments.verified)
    if arguments.count:
        measure_generated(arguments.count, np.random.default_rng(arguments.seed))


if __name__ == "__main__":
    main()
