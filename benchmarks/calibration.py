"""Reliability table: predicted probability against observed accuracy."""

from itertools import pairwise

import numpy as np

BIN_EDGES = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97, 0.99, 1.0)


def format_calibration_table(probabilities, is_correct, weights=1.0):
    """Return a text row for each bin of `probabilities`: its count, weighted mean and weighted accuracy."""
    probabilities, is_correct = np.asarray(probabilities, float), np.asarray(is_correct, bool)
    weights = np.broadcast_to(weights, is_correct.shape)
    bins = np.digitize(probabilities, BIN_EDGES[1:-1])
    lines = ["probability  results  mean   correct"]
    for bin_index, (low, high) in enumerate(pairwise(BIN_EDGES)):
        if (rows := bins == bin_index).any():
            mean, accuracy = (
                np.average(values[rows], weights=weights[rows]) for values in (probabilities, is_correct)
            )
            lines.append(f"{low:.2f}-{high:.2f}    {rows.sum():7d}  {mean:.3f}  {accuracy:.3f}")
    return "\n".join(lines)
