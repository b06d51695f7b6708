"""The small perceptrons that score regions and poses. `python -m benchmarks.clutter_weights` fits them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from partsight.imaging.array_types import Floats

WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")


@dataclass(frozen=True, slots=True, eq=False)
class Perceptron:
    """One hidden layer of rectified units and a linear output, which is a logit."""

    # A row per hidden unit: its input weights, bias and output weight. A unit with no inputs is the bias.
    table: Floats

    def compute_logits(self, features: Floats) -> Floats:
        """Return the (...,) logits of (..., feature count) `features`."""
        hidden = features.astype(np.float32, copy=False) @ self.table[:, :-2].T + self.table[:, -2]
        return np.asarray(np.maximum(hidden, 0) @ self.table[:, -1])


@cache
def load_perceptron(name: str) -> Perceptron:
    """Return the fitted perceptron `name`."""
    return Perceptron(np.loadtxt(WEIGHTS_DIRECTORY / f"{name}.csv", np.float32, delimiter=","))


def convert_logits(logits: Floats) -> Floats:
    """Return the probabilities of `logits`."""
    return np.asarray((1 + np.tanh(logits / 2)) / 2)
