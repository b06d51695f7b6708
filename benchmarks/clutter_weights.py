"""Fit the perceptrons of `identification.photos.clutter` on generated photos, and write their weights.

python -m benchmarks.clutter_weights DATA_DIR --catalogue PATH [--cache DIRECTORY] [--model NAME] [STEP...]

The steps are `regions` and `poses`, and both run by default. Each records the features that the search meets
under the present weights, so it learns from the search's own mistakes. The probabilities are calibrated on
photos that the verification has not seen, which then join its fit. No shared photo, and no part of the shared
batch, enters the fit.
"""

import argparse
import math
import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from benchmarks.clutter_cases import CaseSource, add_source_arguments, is_desk
from partsight.geometry.point_cloud.sampling import build_kd_tree, sample_indices
from partsight.identification.photos.clutter.edge_image import compute_gradients
from partsight.identification.photos.clutter.patch_encoder import MODEL_NAME, load_patch_encoder
from partsight.identification.photos.clutter.patch_similarity import (
    MIN_RESCORED_PROBABILITY,
    measure_patch_similarities,
)
from partsight.identification.photos.clutter.perceptron import WEIGHTS_DIRECTORY, load_perceptron
from partsight.identification.photos.clutter.poses.plane_search import propose_resting_poses
from partsight.identification.photos.clutter.poses.pose_kernels import INVERSE_FOCAL, ORIGIN, SCALE
from partsight.identification.photos.clutter.poses.scene_prior import ScenePrior
from partsight.identification.photos.clutter.poses.support_plane import SupportPlanes
from partsight.identification.photos.clutter.poses.templates import PartTemplate
from partsight.identification.photos.clutter.regions.merging import merge_regions
from partsight.identification.photos.clutter.regions.ranking import RegionCandidates
from partsight.identification.photos.clutter.regions.superpixels import (
    RegionGraph,
    label_superpixels,
    sum_rows,
)
from partsight.identification.photos.clutter.scene import Scene, score_features
from partsight.identification.photos.clutter.search import SceneSearch
from partsight.identification.photos.clutter.selection import MARGIN_GAIN
from partsight.identification.photos.records import PartPhotoRecords

REGION_SEEDS = [*range(90), *range(1005, 1020)]
POSE_SEEDS = [*range(30, 90), *range(1005, 1056)]
PROBABILITY_SEEDS = [*range(30), *(seed for seed in range(90, 137) if not is_desk(seed)), *range(1056, 1068)]
LEARNING_SCHEDULE = ((4e-3, 0.7), (1e-3, 0.3), (2e-4, 0.15))  # Rates, each for a fraction of the epochs.
MIN_PURITY = 0.7  # A region with less of one object has no label.
MIN_OUTPUT_WEIGHT = 0.005  # The penalty has switched off a unit with less.
MEMBER_COUNT = 4  # Averaged for the verification, whose right samples are few.
FINE_FLAG_COLUMN, FINE_SAMPLE_WEIGHT = 50, 3  # Fine verifications are rare, and they decide.
MAX_INSTANCE_ERROR = 0.3  # An instance needs the right part, and only roughly its pose.
INSTANCE_PENALTY = 0.5  # On the squared weights of the standardised features.
RESTING_SAMPLE_COUNTS = (200, 400)  # Tiles and fits.
DEPTH_WEIGHT = 0.5  # One photo fixes depth less well than position.


class PoseStage(NamedTuple):
    max_error: float  # Of a right pose; see `measure_pose_errors`.
    min_wrong_error: float
    negative_fraction: float
    unit_count: int
    epoch_count: int
    penalty: float


POSE_STAGES = {
    "retrieval": PoseStage(0.11, 0.2, 0.015, 12, 8, 1e-3),
    "sparse": PoseStage(0.09, 0.17, 0.2, 24, 12, 1e-3),
    "matching": PoseStage(0.11, 0.2, 0.2, 8, 12, 1e-3),
    "resting": PoseStage(0.09, 0.17, 0.5, 16, 20, 1e-2),
    "verification": PoseStage(0.1, 0.3, 1, 32, 20, 0.2),
}


def fit_perceptron(name, features, labels, unit_count, *, epoch_count, penalty=1e-3, member_count=1):
    """Write as `name` the mean of `member_count` perceptrons that predict the boolean `labels`."""
    means, sigmas = features.mean(axis=0), features.std(axis=0) + 1e-6
    standardised = ((features - means) / sigmas).astype(np.float32)
    tables, bias_row = [], np.append(np.zeros(len(means)), (1, 0))
    for seed in range(member_count):
        model = MLPClassifier(
            (unit_count,), alpha=penalty, batch_size=256, random_state=seed, warm_start=True
        )
        for learning_rate, fraction in LEARNING_SCHEDULE:
            model.set_params(learning_rate_init=learning_rate, max_iter=math.ceil(fraction * epoch_count))
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.fit(standardised, labels)
        inputs = model.coefs_[0].T / sigmas
        table = np.column_stack(
            [inputs, model.intercepts_[0] - inputs @ means, model.coefs_[1] / member_count]
        )
        tables.append(table[np.abs(model.coefs_[1][:, 0]) > MIN_OUTPUT_WEIGHT])
        bias_row[-1] += model.intercepts_[1][0] / member_count
    write_perceptron(name, np.vstack([*tables, bias_row]), labels)


def fit_instance(name, rows):
    """Write as `name` a linear model of `rows` of features and a pose error; a hidden layer did no better.

    As in the search, its probability is multiplied by that of the margin, which is the first feature.
    """
    features, labels = rows[:, :-1], rows[:, -1] < MAX_INSTANCE_ERROR
    means, sigmas = features.mean(axis=0), features.std(axis=0) + 1e-6

    def compute_loss(parameters):
        weights, bias = parameters[:-1], parameters[-1]
        probabilities = expit((features - means) / sigmas @ weights + bias) * expit(
            MARGIN_GAIN * features[:, 0]
        )
        likelihoods = np.where(labels, probabilities, 1 - probabilities)
        return INSTANCE_PENALTY * weights @ weights - np.log(likelihoods + 1e-9).sum()

    *weights, bias = minimize(compute_loss, np.zeros(len(means) + 1)).x
    row = np.array([*weights / sigmas, bias - weights / sigmas @ means, 1])
    write_perceptron(name, np.array([row, -row]), labels)  # Two opposite rectified units.


def write_perceptron(name, table, labels):
    """Replace the weights of `name` by `table`, which was fitted on `labels`."""
    np.savetxt(WEIGHTS_DIRECTORY / f"{name}.csv", table, "%.4g", ",")
    load_perceptron.cache_clear()
    print(f"{name}: {len(labels)} samples, {np.mean(labels):.3f} positive", flush=True)


def build_labelled_graph(photo):
    """Return the superpixel graph of `photo` and its (superpixels, 1 + parts) pixel counts."""
    gradients = compute_gradients(photo.rgb)
    labels = label_superpixels(gradients)
    shape = (labels.max() + 1, len(photo.parts) + 1)
    counts = np.bincount((labels * shape[1] + photo.labels + 1).ravel(), minlength=np.prod(shape))
    return RegionGraph.from_labels(labels, photo.rgb, gradients), counts.reshape(shape)


def fit_merging(labelled_graphs):
    """Fit "merging" and "foreground" on the partitions that the present "merging" leads to."""
    rng, pair_rows, node_rows = np.random.default_rng(0), [], []
    for graph, counts in labelled_graphs:
        for partition in merge_regions(graph, lambda level: level.pair_logits):
            node_counts = sum_rows(partition.labels, counts, len(partition.node_features))
            owners, areas = node_counts.argmax(axis=1), node_counts.sum(axis=1)
            is_pure, pairs = node_counts.max(axis=1) > MIN_PURITY * areas, partition.graph.pairs
            rates = np.where(owners[pairs].any(axis=0), 0.5, 0.04) * np.minimum(
                areas[pairs].min(axis=0) / 500, 1
            )
            is_sampled = is_pure[pairs].all(axis=0) & (rng.random(len(rates)) < rates)
            pair_rows.append(np.column_stack([partition.pair_features, np.equal(*owners[pairs])])[is_sampled])
            is_sampled = (rng.random(len(areas)) < np.minimum(areas / 2000, 0.3)) & (len(areas) < 300)
            is_foreground = node_counts[:, 0] < areas / 2
            node_rows.append(np.column_stack([partition.node_features, is_foreground])[is_sampled])
    for name, rows, unit_count in [
        ("merging", np.vstack(pair_rows), 40),
        ("foreground", np.vstack(node_rows), 16),
    ]:
        fit_perceptron(name, rows[:, :-1], rows[:, -1] > 0, unit_count, epoch_count=12)


def compute_region_overlaps(memberships, counts):
    """Return the (regions, parts) intersections over union of regions with the visible parts."""
    intersections = memberships.astype(np.float32) @ counts.astype(np.float32)
    unions = intersections.sum(axis=1, keepdims=True) + counts.sum(axis=0) - intersections
    return (intersections / unions)[:, 1:]


def fit_objectness(labelled_graphs):
    """Fit "objectness": whether a region overlaps a part by more than a random threshold."""
    rng, rows = np.random.default_rng(0), []
    for graph, counts in labelled_graphs:
        candidates = RegionCandidates.from_graph(graph)
        memberships = candidates.get_memberships(np.arange(len(candidates.members)))
        overlaps = compute_region_overlaps(memberships, counts).max(axis=1)
        is_sampled = rng.random(len(overlaps)) < np.where(overlaps > 0.3, 1, 0.4)
        rows.append(
            np.column_stack([candidates.features, overlaps > rng.uniform(0.6, 0.95, len(overlaps))])[
                is_sampled
            ]
        )
    rows = np.vstack(rows)
    fit_perceptron("objectness", rows[:, :-1], rows[:, -1] > 0, 32, epoch_count=15)


def measure_pose_errors(photo, get_correct_names, template, poses):
    """Return the distance of each of `poses` from the nearest true part of that name, over its radius.

    The distance is the 90th percentile to the true surface, so a symmetric pose is as right as the true one.
    """
    errors, centre = np.full(len(poses), np.inf), (np.array(photo.rgb.shape[1::-1]) - 1) / 2
    names = get_correct_names(template.name)
    for part in (part for part in photo.parts if part.name in names):
        radius_px = np.ptp(part.surface_px, axis=0).max() / 2
        offsets = poses[:, ORIGIN:SCALE] - part.surface_px[:, :2].mean(axis=0)
        rows = np.flatnonzero(np.hypot(*offsets.T) < 0.7 * radius_px)
        if not rows.size:
            continue
        near, vertices = poses[rows], template.records.coarse.vertices
        samples = np.vstack(
            [each[sample_indices(len(each), 16)] for each in (vertices, template.extreme_points)]
        )
        points = samples @ (near[:, :ORIGIN] * near[:, SCALE, None]).reshape(-1, 3, 3).swapaxes(1, 2)
        depth_ratios = 1 + near[:, INVERSE_FOCAL, None, None] * points[..., 2:]
        points[..., :2] = centre + (near[:, None, ORIGIN:SCALE] + points[..., :2] - centre) / depth_ratios
        scaling = (1, 1, DEPTH_WEIGHT)
        distances = build_kd_tree(part.surface_px * scaling).query(points * scaling)[0]
        size_errors = np.abs(np.ptp(points[..., :2], axis=1) - np.ptp(part.surface_px[:, :2], axis=0)).max(
            axis=1
        )
        largest = np.maximum(np.sort(distances)[:, int(0.9 * len(samples))], size_errors / 5)
        errors[rows] = np.minimum(errors[rows], largest / radius_px)
    return errors


class SampleRecorder:
    """A scorer that keeps each stage's features with the errors of their poses."""

    def __init__(self, case, get_correct_names):
        self.case, self.get_correct_names = case, get_correct_names
        self.calls = {stage: [] for stage in POSE_STAGES}

    def __call__(self, stage, features, templates, poses):
        self.calls[stage].append((features, templates, poses.copy()))
        return score_features(stage, features, templates, poses)

    def list_samples(self, stage):
        """Return rows of features and the pose error, with only a fraction of the far poses."""
        if not self.calls[stage]:
            return []
        features, templates, poses = map(np.concatenate, zip(*self.calls[stage], strict=True))
        errors = np.zeros(len(poses))
        for template in set(templates):
            is_own = templates == template
            errors[is_own] = measure_pose_errors(
                self.case.photo, self.get_correct_names, template, poses[is_own]
            )
        is_kept = np.random.default_rng(0).random(len(errors)) < POSE_STAGES[stage].negative_fraction
        return np.column_stack([features, errors]).astype(np.float32)[
            is_kept | (errors < POSE_STAGES[stage].max_error)
        ]


def record_samples(case, get_template, get_correct_names, encoder=None):
    """Search the photo of `case` with the present weights, and return its samples by perceptron.

    Instances are sampled only if the patch `encoder` is given.
    """
    recorder = SampleRecorder(case, get_correct_names)
    scene = Scene.from_photo(case.photo.rgb, recorder)
    search = SceneSearch(scene, [get_template(name) for name in case.batch], ScenePrior())
    is_searched = np.ones(len(scene.areas_px), bool)
    instances = search.find_instances(is_searched)
    if instances and is_desk(int(case.label)):
        # The search tries the plane only where regions have failed, which gives few right samples.
        plane = SupportPlanes.from_hypotheses(scene, [each.best for each in instances]).compute_mode()
        propose_resting_poses(scene, search.templates, plane, is_searched, *RESTING_SAMPLE_COUNTS)
    samples = {stage: recorder.list_samples(stage) for stage in POSE_STAGES}
    samples |= {"instance": [], "instance_with_patches": []}
    for instance in instances if encoder else ():
        best = instance.best
        errors = measure_pose_errors(case.photo, get_correct_names, best.template, best.pose[None])
        samples["instance"].append(np.append(instance.features, errors))
        if instance.known_probability > MIN_RESCORED_PROBABILITY:
            similarities = measure_patch_similarities(encoder, scene, best)
            samples["instance_with_patches"].append(np.concatenate([instance.features, similarities, errors]))
    return samples


def fit_pose_stage(name, samples):
    """Fit the perceptron `name` on the results of `record_samples`, leaving out nearly right poses."""
    stage, rows = POSE_STAGES[name], np.vstack([each[name] for each in samples if len(each[name])])
    rows = rows[(rows[:, -1] < stage.max_error) | (rows[:, -1] > stage.min_wrong_error)]
    if name == "verification":
        rows = rows.repeat(np.where(rows[:, FINE_FLAG_COLUMN], FINE_SAMPLE_WEIGHT, 1), axis=0)
    fit_perceptron(
        name,
        rows[:, :-1],
        rows[:, -1] < stage.max_error,
        stage.unit_count,
        epoch_count=stage.epoch_count,
        penalty=stage.penalty,
        member_count=MEMBER_COUNT if stage.negative_fraction == 1 else 1,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_source_arguments(parser)
    parser.add_argument("steps", nargs="*", choices=["regions", "poses"])
    parser.add_argument(
        "--model", default=MODEL_NAME, help="the directory or hub name of the pretrained model"
    )
    options = parser.parse_args()
    source = CaseSource(options.data, options.catalogue, options.cache)
    get_template = cache(lambda name: PartTemplate(PartPhotoRecords(source, name)))
    steps = options.steps or ["regions", "poses"]
    if "regions" in steps:
        graphs = [build_labelled_graph(case.photo) for case in source.generate_cases(REGION_SEEDS)]
        fit_merging(graphs)
        fit_objectness(graphs)
    if "poses" in steps:

        def record_seeds(seeds, encoder=None):
            cases = source.generate_cases(seeds)
            return [record_samples(case, get_template, source.get_correct_names, encoder) for case in cases]

        encoder = load_patch_encoder(options.model)
        samples = record_seeds(POSE_SEEDS)
        for name in POSE_STAGES:
            fit_pose_stage(name, samples)
        unseen_samples = record_seeds(PROBABILITY_SEEDS, encoder)
        for name in ("instance", "instance_with_patches"):
            fit_instance(name, np.array([row for each in unseen_samples for row in each[name]]))
        fit_pose_stage("verification", samples + unseen_samples)


if __name__ == "__main__":
    main()
