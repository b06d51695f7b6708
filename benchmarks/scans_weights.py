"""Fits and prints the weights in partsight.identification.scans.logistic_model.

python -m benchmarks.scans_weights DATA_DIR CAD_DIR [--catalogue PATH] [--cases 1430]
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.logistic_fit import fit_logistic_weights, fit_ranking_weights
from benchmarks.scan_cases import ABSENT_WEIGHT, generate_station_cases, open_library, read_near_duplicates
from partsight.geometry.point_cloud.clustering import ScanSegmenter
from partsight.geometry.registration.samples import sample_scanned_object
from partsight.geons.memory.interface import DEFAULT_MEMORY
from partsight.identification.scans import logistic_model
from partsight.identification.scans.candidate_retrieval import CandidateRetriever
from partsight.identification.scans.geometric_verification import register_coarsely, verify_matches

FIRST_SEED = 1000
# Used only for ranking: under a precise scanner, every real part has many fine outliers.
RANKING_ONLY_FEATURES = ("fine_outliers", "relative_residual")
RIDGE = 0.03  # Keeps the weights finite if the examples are separable.


class TrainingExample(NamedTuple):
    """The verified matches of one scan, one row each."""

    weight: float
    features: np.ndarray
    unexplained: np.ndarray
    coverage_penalty: np.ndarray
    is_correct: np.ndarray


def generate_examples(library, duplicates, count):
    """Yield two examples for each of `count` cases: with its part in the catalogue, and without."""
    retriever = CandidateRetriever(library, DEFAULT_MEMORY)
    for case in generate_station_cases(library, FIRST_SEED, count):
        samples = sample_scanned_object(next(ScanSegmenter(case.simulated.scan).iterate_segmentations())[0])
        correct_parts = [case.part, duplicates.get(case.part, case.part)]
        others = ~np.isin(library.names, correct_parts)
        for weight, allowed in ((1.0, np.ones_like(others)), (ABSENT_WEIGHT, others)):
            coarse_matches = register_coarsely(
                samples, retriever.retrieve_candidates(samples, allowed), library
            )
            verified_matches = verify_matches(coarse_matches, library)
            yield TrainingExample(
                weight,
                logistic_model.compute_fit_features(samples, [match.fit for match in verified_matches]),
                np.array(
                    [
                        logistic_model.compute_unexplained_feature(samples, match.fit, match.surface)
                        for match in verified_matches
                    ]
                ),
                np.array(
                    [
                        logistic_model.compute_coverage_penalty(samples, match.fit)
                        for match in verified_matches
                    ]
                ),
                np.isin([match.coarse_match.part for match in verified_matches], correct_parts),
            )


def fit_weights(examples):
    """Return the ranking weights, known weights, unexplained weight and bias. No weight is positive."""
    count = len(logistic_model.FitFeatures._fields)
    ranking_weights = fit_ranking_weights(
        [(example.features, example.is_correct) for example in examples], np.zeros(count), RIDGE
    )
    example_weights, known = np.array([(example.weight, example.is_correct.any()) for example in examples]).T
    best = np.array(
        [
            np.c_[example.features, example.unexplained, example.coverage_penalty][
                np.argmax(example.features @ ranking_weights)
            ]
            for example in examples
        ]
    )

    bounds = [
        (0 if name in RANKING_ONLY_FEATURES else None, 0) for name in logistic_model.FitFeatures._fields
    ]
    *weights, unexplained, bias = fit_logistic_weights(
        np.c_[best[:, :-1], np.ones(len(best))],
        known,
        example_weights,
        [*bounds, (None, 0), (0, None)],
        RIDGE,
        best[:, -1],
    )
    return ranking_weights, np.array(weights), unexplained, bias


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cad", type=Path)
    parser.add_argument("--catalogue", default="library.db")
    parser.add_argument("--cases", type=int, default=1430)
    options = parser.parse_args()
    library = open_library(options.catalogue, options.cad / "library")
    duplicates = read_near_duplicates(options.data)
    ranking_weights, known, unexplained, bias = fit_weights(
        list(generate_examples(library, duplicates, options.cases))
    )
    for name, weights in (("RANKING", ranking_weights), ("KNOWN", known)):
        print(f"{name}_WEIGHTS = FitFeatures{tuple(weights.round(2).tolist())}")
    print(f"UNEXPLAINED_WEIGHT = {unexplained:.2f}\nKNOWN_BIAS = {bias:.2f}")


if __name__ == "__main__":
    main()
