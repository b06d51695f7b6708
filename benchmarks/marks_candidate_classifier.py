"""Fit the candidate classifier: python -m benchmarks.marks_candidate_classifier DATA_DIR

The samples are the candidates in DATA_DIR/marks/real and hard, in DATA_DIR/photos, which have no marks, and
in synthetic photos, with rotated and rescaled copies. Every third image under marks is held out.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier

from benchmarks.marks import HOLD_OUT_STRIDE, rotate_and_scale
from partsight.files.images.loader import load_grey_pages
from partsight.marks.array_types import GreyImage
from partsight.marks.codec.sizes import SIZE_BY_SHAPE
from partsight.marks.detection.candidates.candidate_classifier import (
    FEATURE_COUNT,
    HIDDEN_COUNT,
    WEIGHTS_PATH,
    compute_candidate_features,
)
from partsight.marks.detection.candidates.corner_density import WEIGHT, scan_pyramid
from partsight.marks.detection.candidates.pyramid import Pyramid
from partsight.marks.reader import read_image
from tests.generators.hard_marks import (
    COMMON_SIZES,
    DEGRADATION_CASES,
    NEGATIVE_KINDS,
    SMALL_SIZES,
    generate_negative_image,
)
from tests.generators.marks import (
    MarkRenderOptions,
    add_wear,
    encode_symbol,
    generate_serial,
    render_mark_photo,
)

PITCH_RANGE_PX = (1.2, 5.5)  # On a candidate's level: the pitches that its search steps cover.
MIN_DEPTH_MODULES = 1.5  # A candidate nearer the border of a symbol seldom leads to it.
SCALE_RANGE = (0.6, 1.5)  # Of the copies: more than an octave, so that every pyramid phase occurs.
COPY_COUNTS = {"dpm": 12, "negative": 6}  # By the prefix of a photo's kind: these are scarce and varied.
DEFAULT_COPY_COUNT = 4
BLURRED_FRACTION = 0.15  # Of the copies, which get a blur of up to 0.45 module.
MAX_COPIED_PIXELS = 1_500_000  # Copying larger photos is slow, and adds little.
MAX_SAMPLES_PER_CLASS = (80, 8)  # Negative and positive, per image, so that no image dominates.
NOMINAL_SIDE_MODULES = 18  # Assumed for a symbol that the source outlines but that does not decode.
CROWDED_KINDS = ("label", "multi")  # These may show more symbols than their ground truth lists.
PART_PHOTO_COUNT = 150
L2_PENALTY, EPOCH_COUNT = 0.02, 30


class LabelledImage(NamedTuple):
    """An image, and the (4, 2) corners and pitch in pixels of each of its symbols."""

    grey: GreyImage
    symbols: list[tuple[np.ndarray, float]]
    copy_count: int
    is_held_out: bool = False


def locate_marks(grey: GreyImage, count: int) -> list[tuple[np.ndarray, float]]:
    """Return the corners and pitch of the `count` symbols in `grey`, as far as they are found."""
    reading = read_image(grey, count=count)
    return [(np.array(symbol.corners), symbol.pixels_per_module) for symbol in reading.marks + reading.unread]


def iterate_cases(*directories: Path) -> Iterator[tuple[int, Path, dict]]:
    """Yield the line index, image path and ground truth of each case in the truth.jsonl of `directories`."""
    for directory in directories:
        for index, case in enumerate(map(json.loads, (directory / "truth.jsonl").read_text().splitlines())):
            yield index, directory / case["file"], case


def iterate_images(
    directory: Path, synthetic_count: int, rng: np.random.Generator
) -> Iterator[LabelledImage]:
    """Yield the real photos in `directory`, then `synthetic_count` images of each synthetic kind."""
    for index, path, case in iterate_cases(directory / "marks/real", directory / "marks/hard"):
        grey, is_negative = load_grey_pages(path)[0], case["kind"] == "negative"
        symbols = (
            [] if is_negative else locate_marks(grey, len(case["expected"]) + (case["kind"] in CROWDED_KINDS))
        )
        for quad in np.array(case.get("quads", ()), np.float32):
            if not any(compute_depth(corners, *quad.mean(0)) > 0 for corners, _ in symbols):
                symbols.append((quad, cv2.contourArea(quad) ** 0.5 / NOMINAL_SIDE_MODULES))
        if is_negative or len(symbols) >= max(len(case["expected"]), 1):
            copy_count = COPY_COUNTS.get(case["kind"].split("-")[0], DEFAULT_COPY_COUNT)
            yield LabelledImage(grey, symbols, copy_count, index % HOLD_OUT_STRIDE == 0)
    for path in rng.permutation(np.array(sorted((directory / "photos").rglob("*.jpg"))))[:PART_PHOTO_COUNT]:
        yield LabelledImage(load_grey_pages(path)[0], [], 0)
    all_sizes = tuple(shape for shape in SIZE_BY_SHAPE if max(shape) <= 64)
    for case in DEGRADATION_CASES.values():
        for index in range(synthetic_count):
            is_resized = index % 4 == 0 and not case.page_shape and len(case.sizes) > 1
            grey, _ = (replace(case, sizes=all_sizes) if is_resized else case).generate_photo(rng)
            if symbols := locate_marks(grey, 1):
                yield LabelledImage(grey, symbols, DEFAULT_COPY_COUNT)
    for index in range(2 * synthetic_count):  # Worn marks, and sheets of labels.
        size = COMMON_SIZES[index % len(COMMON_SIZES)]
        options = MarkRenderOptions(("printed", "dots")[index % 2], rng.uniform(4, 7))
        modules = encode_symbol(generate_serial(rng, size), size)
        photo = render_mark_photo(add_wear(modules, rng.uniform(0.2, 0.55), rng), options, rng)
        yield LabelledImage(photo.grey, [(photo.corners, options.pitch_px)], DEFAULT_COPY_COUNT)
        if index % 2:  # A repetitive payload.
            modules = encode_symbol(f"{rng.integers(100):06}", SMALL_SIZES[index // 2 % len(SMALL_SIZES)])
        label = np.where(np.pad(modules, rng.integers(1, 5)), np.uint8(20), np.uint8(220))
        sheet = np.tile(label.repeat(3, 0).repeat(3, 1), (4, 4))
        yield LabelledImage(sheet, locate_marks(sheet, 16), DEFAULT_COPY_COUNT)
    for kind in NEGATIVE_KINDS[:2]:  # The others are module grids, which look like symbols locally.
        yield from (
            LabelledImage(generate_negative_image(kind, rng), [], 0) for _ in range(3 * synthetic_count)
        )


def compute_depth(corners: np.ndarray, x: float, y: float) -> float:
    """Return the distance of (`x`, `y`) inside the polygon `corners`: negative outside."""
    return cv2.pointPolygonTest(corners.astype(np.float32), (float(x), float(y)), True)


def iterate_copies(image: LabelledImage, rng: np.random.Generator) -> Iterator[LabelledImage]:
    """Yield `image`, then its copies at random rotations, scales, blurs and contrasts."""
    yield image
    for _ in range(image.copy_count if image.grey.size < MAX_COPIED_PIXELS else 1):
        scale = np.exp(rng.uniform(*np.log(SCALE_RANGE)))
        grey, transform = rotate_and_scale(
            image.grey, rng.choice([0, rng.uniform(0, 360)], p=[0.3, 0.7]), scale
        )
        symbols = [
            (corners @ transform[:, :2].T + transform[:, 2], pitch * scale)
            for corners, pitch in image.symbols
        ]
        if symbols and rng.random() < BLURRED_FRACTION:
            grey = cv2.GaussianBlur(grey, (0, 0), rng.uniform(0.2, 0.45) * min(symbols[0][1], 8))
        yield image._replace(
            grey=cv2.convertScaleAbs(grey, alpha=min(rng.uniform(0.3, 1.5), 1)), symbols=symbols
        )


def sample_candidates(image: LabelledImage, rng: np.random.Generator) -> list[np.ndarray]:
    """Return rows of features, the label, and 1 if held out, for a sample of the candidates of `image`.

    A candidate beside a symbol, or on one at an unsuitable level, is left out.
    """
    pyramid = Pyramid(image.grey)
    classes = [], []
    for candidate in scan_pyramid(pyramid, lambda: True)[:WEIGHT, :400].T:
        _, level, x, y = candidate
        depth, pitch = max(
            ((compute_depth(corners, x, y), pitch) for corners, pitch in image.symbols), default=(-np.inf, 1)
        )
        if depth < -max(pitch, 2**level * 4):
            classes[0].append(candidate)
        elif depth > MIN_DEPTH_MODULES * pitch and PITCH_RANGE_PX[0] < pitch / 2**level < PITCH_RANGE_PX[1]:
            classes[1].append(candidate)
    rows = []
    for label, (members, limit) in enumerate(zip(classes, MAX_SAMPLES_PER_CLASS, strict=True)):
        # The search classifies candidates in order of score, so the first are sampled most.
        for index in np.argsort(np.arange(1, len(members) + 1) * rng.random(len(members)))[:limit]:
            score, level, x, y = members[index]
            row = np.empty(FEATURE_COUNT + 2, np.float32)
            compute_candidate_features(pyramid.image, pyramid.levels, score, int(level), x, y, row)
            row[FEATURE_COUNT:] = label, image.is_held_out
            rows.append(row)
    return rows


def fit_weights(samples: np.ndarray, use_held_out: bool) -> np.ndarray:
    """Return the weight matrix fitted to `samples`, and print its AUC on the held-out photos."""
    features, labels, is_held_out = samples[:, :FEATURE_COUNT], samples[:, -2] > 0, samples[:, -1] > 0
    mean, deviation = features.mean(0), features.std(0) + 1e-3
    standardised, is_training = (features - mean) / deviation, ~is_held_out | use_held_out
    model = MLPClassifier((HIDDEN_COUNT,), alpha=L2_PENALTY, batch_size=512, random_state=0)
    for learning_rate in np.geomspace(6e-3, 3e-4, EPOCH_COUNT):
        model.partial_fit(standardised[is_training], labels[is_training], classes=[False, True])
        model._optimizer.learning_rate_init = learning_rate  # scikit-learn has no schedule for Adam.
    probabilities = model.predict_proba(standardised[is_held_out])[:, 1]
    print(
        f"{len(samples):,} candidates, {labels.sum():,} positive; AUC on every third photo "
        f"{roc_auc_score(labels[is_held_out], probabilities):.4f}, "
        f"against {roc_auc_score(labels[is_held_out], features[is_held_out, -3]):.4f} for corner density"
    )
    hidden = model.coefs_[0] / deviation[:, None]
    output_bias = np.pad(model.intercepts_[1], (0, HIDDEN_COUNT - 1))
    return np.vstack([hidden, model.intercepts_[0] - mean @ hidden, model.coefs_[1].T, output_bias])


def collect_samples(directory: Path, synthetic_count: int) -> np.ndarray:
    """Return the rows of `sample_candidates` for every image and copy."""
    rng = np.random.default_rng(0)
    return np.array(
        [
            row
            for image in iterate_images(directory, synthetic_count, rng)
            for copy in iterate_copies(image, rng)
            for row in sample_candidates(copy, rng)
        ]
    )


def save_weights(weights: np.ndarray) -> None:
    """Overwrite the package's weight matrix with `weights`."""
    np.savetxt(WEIGHTS_PATH, weights.round(5), "%.5g", ",")


def main() -> None:
    """Fit the classifier and overwrite its weights."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="holds marks/real and photos")
    parser.add_argument("--synthetic", type=int, default=16, help="images of each synthetic kind")
    parser.add_argument("--all", action="store_true", help="also train on the held-out photos")
    options = parser.parse_args()
    save_weights(fit_weights(collect_samples(options.directory, options.synthetic), options.all))


if __name__ == "__main__":
    main()
