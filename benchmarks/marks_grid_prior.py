"""Refit `GridHypothesis.probability`: python -m benchmarks.marks_grid_prior DATA_DIR/marks/real

The samples are the grid hypotheses that the search builds, in the given photos and in synthetic ones. One
is positive if it lies on a decoded mark and has its basis. Every second image is held out.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from partsight.files.images.loader import load_grey_pages
from partsight.marks.array_types import GreyImage
from partsight.marks.detection import search
from partsight.marks.detection.grid.grid_tracking import (
    EVEN_CENTRING,
    EVEN_COHERENCE,
    ODDS_EXPONENTS,
    GridHypothesis,
    build_grid_hypothesis,
)
from partsight.marks.detection.grid.spectrum import GridBasis
from partsight.marks.detection.quadrilaterals import contains_point, fit_parallelogram
from partsight.marks.mark import Mark
from partsight.marks.reader import read_image
from tests.generators.hard_marks import DEGRADATION_CASES, NEGATIVE_KINDS, generate_negative_image

LABEL_TOLERANCE = 0.25  # Relative basis error: allows for curvature, but excludes diagonals and harmonics.
MIN_FEATURE = 1e-3  # Keeps the logarithm of a feature finite on a uniform surface.


def iterate_images(directory: Path, synthetic_count: int) -> Iterator[tuple[GreyImage, bool]]:
    """Yield each photo in `directory`, then `synthetic_count` of each kind, and if it has a mark."""
    for line in (directory / "truth.jsonl").read_text().splitlines():
        case = json.loads(line)
        yield load_grey_pages(directory / case["file"])[0], case["kind"] != "negative"
    rng = np.random.default_rng(0)
    for degradation in DEGRADATION_CASES.values():
        yield from ((degradation.generate_photo(rng)[0], True) for _ in range(synthetic_count))
    for kind in NEGATIVE_KINDS:
        yield from ((generate_negative_image(kind, rng), False) for _ in range(synthetic_count))


def record_hypotheses(grey: GreyImage) -> tuple[list[GridHypothesis], tuple[Mark, ...]]:
    """Read `grey`, and return the grid hypotheses whose probability was used and the decoded marks."""
    hypotheses = []

    def build_and_record(pyramid, basis):
        hypotheses.append(hypothesis := build_grid_hypothesis(pyramid, basis))
        return hypothesis

    with patch.object(search, "build_grid_hypothesis", build_and_record):
        return hypotheses, read_image(grey).marks


def is_basis_of_mark(basis: GridBasis, mark: Mark) -> bool:
    """Return whether `basis` lies within `mark` and matches its module vectors, up to order and sign."""
    quad = tuple(complex(x, y) for x, y in mark.corners)
    _, width, height = fit_parallelogram(quad)
    module_vectors = np.outer((1, -1), (width / mark.size[1], height / mark.size[0]))
    return contains_point(quad, basis.point) and all(
        abs(module_vectors - vector).min() < LABEL_TOLERANCE * abs(vector)
        for vector in (basis.across, basis.down)
    )


def collect_samples(directory: Path, synthetic_count: int) -> np.ndarray:
    """Return (n, 7) rows: the four features, the current probability, the label, and 1 if held out."""
    rows = []
    for index, (grey, has_mark) in enumerate(iterate_images(directory, synthetic_count)):
        hypotheses, marks = record_hypotheses(grey)
        if has_mark and not marks:  # The true grid is unknown.
            continue
        for hypothesis in hypotheses:
            label = any(is_basis_of_mark(hypothesis.basis, mark) for mark in marks)
            rows.append((*hypothesis.features, hypothesis.probability, label, index % 2))
    return np.array(rows)


def main() -> None:
    """Print the constants and the held-out scores of the current model and of a new fit."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="images and their truth.jsonl")
    parser.add_argument("--synthetic", type=int, default=10, help="images of each synthetic kind")
    options = parser.parse_args()
    samples = collect_samples(options.directory, options.synthetic)
    log_features = np.log(np.maximum(samples[:, :4], MIN_FEATURE))
    labels, is_held_out = samples[:, 5].astype(bool), samples[:, 6].astype(bool)
    model = LogisticRegression().fit(log_features[~is_held_out], labels[~is_held_out])
    exponents = model.coef_[0]
    # The model has one intercept, so EVEN_CENTRING stays fixed and EVEN_COHERENCE absorbs it.
    even_coherence = EVEN_COHERENCE * np.exp(-model.intercept_[0] / exponents[0])
    print(f"{len(samples):,} hypotheses, {labels.sum():,} positive; EVEN_CENTRING = {EVEN_CENTRING}")
    for name, coherence, odds_exponents, probabilities in (
        ("current", EVEN_COHERENCE, ODDS_EXPONENTS, samples[is_held_out, 4]),
        ("refit", even_coherence, exponents, model.predict_proba(log_features[is_held_out])[:, 1]),
    ):
        print(
            f"{name:8} EVEN_COHERENCE = {coherence:.1f}, ODDS_EXPONENTS = {np.round(odds_exponents, 1)}; "
            f"held-out AUC {roc_auc_score(labels[is_held_out], probabilities):.3f}, "
            f"log loss {log_loss(labels[is_held_out], probabilities):.3f}"
        )


if __name__ == "__main__":
    main()
