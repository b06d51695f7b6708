"""Fits and prints the weights in partsight.identification.photos.logistic_model and .objectness.

python -m benchmarks.photo_weights DATA_DIR CAD_DIR [--catalogue PATH] [--cache DIRECTORY] [--cases 2400]

Only generated photos are used; for the scores, only those that `benchmarks.mismatch_weights` holds out. Their
`features` are added to the cache; delete that directory to compute them again.
"""

from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from benchmarks.calibration import format_calibration_table
from benchmarks.logistic_fit import fit_logistic_weights, fit_ranking_weights
from benchmarks.photo_cases import FIRST_SEED, load_cached
from benchmarks.photo_examples import BLOCK_LENGTH, SearchedPhotos, is_kept_for_scores, parse_options
from partsight.identification.decision import IDENTIFIED_PROBABILITY
from partsight.identification.photos.logistic_model import (
    PART_COUNT_RANGE,
    SearchFeatures,
    compute_search_features,
)
from partsight.identification.photos.objectness import ObjectnessFeatures, compute_objectness_features
from partsight.identification.photos.segmented_image import SegmentedImage
from partsight.identification.photos.verification.fit_features import FitFeatures, compute_fit_features
from partsight.identification.photos.verification.object_crop import FINE_BREADTH_PX
from tests.generators.photos import render_empty_bench
from tests.generators.textures import TEXTURES, create_texture

RANKING_RIDGE, KNOWN_RIDGE, OBJECTNESS_RIDGE, BIAS_RIDGE = 0.15, 0.5, 0.1, 1e-3
# The search has already pruned by size and by residual, so a fit on its survivors undervalues them.
MAX_RANKING_WEIGHTS = {"size_nats": -0.75, "total_residual": -4.0}
# A second example of each photo omits the fits of its part. Every example without the part has this weight,
# so that about one object in four is not in the catalogue.
ABSENT_WEIGHT = 0.3
SMALL_CATALOGUE_WEIGHT = 0.1  # There a wrong part has a large margin too, so its fit must decide.
EXTRA_EDGE_QUANTILES = (0.95, 0.975)  # Of the correct poses: see `EXTRA_EDGE_LIMITS`.
FOLD_COUNT = 4
BENCH_COUNT, BENCH_SIZE_PX = 60, (480, 360)


class TrainingExample(NamedTuple):
    """The fitted poses of one object, a row each."""

    index: int
    parts: np.ndarray
    features: np.ndarray
    is_correct: np.ndarray
    is_present: bool
    part_count: int


def load_examples(photos, options):
    """Yield the example of each held-out photo in which an object is segmented."""

    def compute_fields(index):
        if (case := photos.get_case(index)) is None:
            return None
        return (
            index,
            np.array([hypothesis.part for hypothesis in case.hypotheses]),
            compute_fit_features(case.search, case.hypotheses),
            case.is_correct,
            case.is_present,
            case.part_count,
        )

    for index in filter(is_kept_for_scores, range(options.cases)):
        if fields := load_cached(options.cache / f"features/{index}.pickle", partial(compute_fields, index)):
            yield TrainingExample(*fields)


def compute_object_features(photos, case_count):
    """Return the objectness features of the object in each of the first `case_count` of `photos`."""
    cases = filter(None, map(photos.get_case, range(case_count)))
    return np.array([compute_objectness_features(case.search.fine) for case in cases])


def compute_stain_features():
    """Return the objectness features of every region that is segmented on empty, textured benches."""
    rows = []
    for index in range(BENCH_COUNT):
        rng, seed = np.random.default_rng([index, 4]), FIRST_SEED + index
        kind = "stains" if index % 4 else list(TEXTURES)[index // 4 % len(TEXTURES)]
        bench = rng.uniform(0.05, 0.75) * rng.uniform(0.8, 1.0, 3)
        rgb = render_empty_bench(seed, bench, create_texture(kind, BENCH_SIZE_PX, seed), BENCH_SIZE_PX)
        image = SegmentedImage.from_rgb(rgb)
        rows += [
            compute_objectness_features(image.crop_object(blob, FINE_BREADTH_PX)) for blob in image.blobs
        ]
    return np.array(rows)


def remove_correct_part(example):
    """Return `example` as if the catalogue lacked its part, or None if nothing else was fitted."""
    is_other = ~example.is_correct
    if is_other.all() or not is_other.any():
        return None
    return example._replace(
        parts=example.parts[is_other],
        features=example.features[is_other],
        is_correct=example.is_correct[is_other],
        is_present=False,
    )


def keep_best_part(example, ranking_weights):
    """Return `example` as in a small catalogue, where only its best part fits at all."""
    is_kept = example.parts == example.parts[(example.features @ ranking_weights).argmax()]
    return example._replace(
        parts=example.parts[is_kept],
        features=example.features[is_kept],
        is_correct=example.is_correct[is_kept],
        part_count=PART_COUNT_RANGE[0],
    )


def build_known_row(example, ranking_weights):
    """Return the inputs of the model of whether any pose of `example` is correct."""
    scores = example.features @ ranking_weights
    return np.r_[
        example.features[scores.argmax()], compute_search_features(scores, example.parts, example.part_count)
    ]


def fit_score_weights(examples):
    """Return the weights that rank poses, and those of `build_known_row`. No error counts for a part."""
    max_weights = [MAX_RANKING_WEIGHTS.get(name, 0) for name in FitFeatures._fields]
    ranking_weights = fit_ranking_weights(
        [(item.features, item.is_correct) for item in examples], max_weights, RANKING_RIDGE
    )
    examples = [*examples, *filter(None, map(remove_correct_part, examples))]
    example_weights = [1 if example.is_present else ABSENT_WEIGHT for example in examples]
    example_weights += [SMALL_CATALOGUE_WEIGHT * weight for weight in example_weights]
    examples += [keep_best_part(example, ranking_weights) for example in examples]
    bounds = [(None, 0)] * len(FitFeatures._fields) + [(None, None)] * len(SearchFeatures._fields)
    return ranking_weights, fit_logistic_weights(
        np.array([build_known_row(example, ranking_weights) for example in examples]),
        np.array([example.is_correct.any() for example in examples]),
        np.array(example_weights),
        bounds,
        np.append(np.full(len(bounds) - 1, KNOWN_RIDGE), BIAS_RIDGE),
    )


def predict_best(example, ranking_weights, known_weights):
    """Return the probability of the best part of `example`, and whether that part is correct."""
    scores = example.features @ ranking_weights
    part_scores = [scores[example.parts == part].max() for part in set(example.parts)]
    known_probability = expit(build_known_row(example, ranking_weights) @ known_weights)
    return known_probability * softmax(part_scores).max(), example.is_correct[scores.argmax()]


def report_cross_validation(examples):
    """Print the rates and calibration of `examples`, each under weights that were fitted without it."""
    present, absent = [], []
    for fold in range(FOLD_COUNT):
        is_held_out = [example.index // BLOCK_LENGTH % FOLD_COUNT == fold for example in examples]
        weights = fit_score_weights(
            [item for item, held in zip(examples, is_held_out, strict=True) if not held]
        )
        for example in compress(examples, is_held_out):
            (present if example.is_present else absent).append(predict_best(example, *weights))
    probabilities, is_correct = np.array(present).T
    is_identified = probabilities >= IDENTIFIED_PROBABILITY
    print(
        f"{len(present)} held out: {is_correct.mean():.1%} first, {is_identified.mean():.1%} identified, "
        f"{np.mean(is_identified & (is_correct == 0)):.1%} wrongly; of {len(absent)} without their part, "
        f"{np.mean(np.array(absent)[:, 0] >= IDENTIFIED_PROBABILITY):.1%} identified"
    )
    print(format_calibration_table(probabilities, is_correct))


def fit_objectness_weights(object_features, stain_features):
    """Return the weights that tell `object_features` from `stain_features`; print the rates."""
    rows = np.vstack([object_features, stain_features])
    is_object = np.arange(len(rows)) < len(object_features)
    ridge = np.append(np.full(rows.shape[1] - 1, OBJECTNESS_RIDGE), BIAS_RIDGE)
    weights = fit_logistic_weights(rows, is_object, np.ones(len(rows)), [(None, None)] * rows.shape[1], ridge)
    is_accepted = rows @ weights > 0
    print(
        f"Objectness accepts {is_accepted[is_object].mean():.1%} of {len(object_features)} parts and "
        f"{is_accepted[~is_object].mean():.1%} of {len(stain_features)} stains"
    )
    return weights


def format_weights(name, weight_type, weights):
    """Return the assignment of `weights` to the constant `name`, as the named tuple `weight_type`."""
    fields = ", ".join(
        f"{field}={weight + 0.0}"
        for field, weight in zip(weight_type._fields, weights.round(2).tolist(), strict=True)
    )
    return f"{name} = {weight_type.__name__}({fields})"


def main():
    options = parse_options(__doc__)
    photos = SearchedPhotos(options)
    examples = list(load_examples(photos, options))
    report_cross_validation(examples)
    stain_features = load_cached(options.cache / "features/stains.pickle", compute_stain_features)
    object_features = load_cached(
        options.cache / "features/objects.pickle", lambda: compute_object_features(photos, options.cases)
    )
    objectness_weights = fit_objectness_weights(object_features, stain_features)
    print(format_weights("WEIGHTS", ObjectnessFeatures, objectness_weights))
    ranking_weights, known_weights = fit_score_weights(examples)
    count = len(FitFeatures._fields)
    print(format_weights("RANKING_WEIGHTS", FitFeatures, ranking_weights))
    print(format_weights("KNOWN_WEIGHTS", FitFeatures, known_weights[:count]))
    print(format_weights("SEARCH_WEIGHTS", SearchFeatures, known_weights[count:]))
    best_poses = [(example, (example.features @ ranking_weights).argmax()) for example in examples]
    extra_edges = [
        FitFeatures(*item.features[row]).extra_edges for item, row in best_poses if item.is_correct[row]
    ]
    print(f"EXTRA_EDGE_LIMITS = {tuple(np.quantile(extra_edges, EXTRA_EDGE_QUANTILES).round(1).tolist())}")


if __name__ == "__main__":
    main()
