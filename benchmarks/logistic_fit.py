"""Fitting of the logistic models that rank candidates and score whether any is correct."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax


def fit_ranking_weights(examples, max_weights, ridge):
    """Return the weights, at most `max_weights`, under which a softmax best selects the correct candidates.

    Each of `examples` is an (n, k) array of features and the (n,) mask of its correct rows.
    """
    examples = [(features, correct) for features, correct in examples if correct.any() and not correct.all()]
    rows = np.vstack([features for features, _ in examples])
    counts = np.array([len(features) for features, _ in examples])
    is_row = np.arange(counts.max()) < counts[:, None]
    is_correct = np.zeros_like(is_row)
    is_correct[is_row] = np.concatenate([correct for _, correct in examples])

    def compute_loss(weights):
        scores = np.full(is_row.shape, -np.inf)
        scores[is_row] = rows @ weights
        correct_scores = np.where(is_correct, scores, -np.inf)
        loss = np.logaddexp.reduce(scores, axis=1) - np.logaddexp.reduce(correct_scores, axis=1)
        return loss.sum(), (softmax(scores, axis=1) - softmax(correct_scores, axis=1))[is_row] @ rows

    return _minimise_loss(compute_loss, [(None, bound) for bound in max_weights], ridge)


def fit_logistic_weights(features, labels, example_weights, bounds, ridge, offsets=0.0):
    """Return the weights within `bounds` that make `features @ weights + offsets` the log odds of `labels`.

    `ridge` is one penalty, or one for each of the columns of the (n, k) `features`.
    """

    def compute_loss(weights):
        log_odds = features @ weights + offsets
        loss = example_weights @ np.logaddexp(0, np.where(labels, -log_odds, log_odds))
        return loss, (example_weights * (expit(log_odds) - labels)) @ features

    return _minimise_loss(compute_loss, bounds, ridge)


def _minimise_loss(compute_loss, bounds, ridge):
    """Return the weights that minimise `compute_loss`, which also gives its gradient, plus a `ridge`."""

    def add_ridge(weights):
        loss, gradient = compute_loss(weights)
        return loss + (ridge * weights) @ weights, gradient + 2 * ridge * weights

    return minimize(add_ridge, np.zeros(len(bounds)), jac=True, bounds=bounds).x
