"""SARDNET without decay: a self-organising map in which each input activates the nearest inactive unit."""

import math
from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Bools
from partsight.geons.memory.kernels import Float32Array

EPOCH_COUNT = 16  # Enough for every geon to win a unit of its own, which a test checks.
LEARNING_RATE = 0.6  # High, so that a winner converges on its input within `EPOCH_COUNT`.
FINAL_RADIUS = 0.2  # In map units: in the last epoch, each unit learns only its own input.
SPARE_UNIT_COUNT = 16  # For errors and repeats that are not in the training set.
# Quantised weights give exact distances, so ties resolve alike in a batch and in a single stream.
QUANTISATION_LEVELS = 256


@dataclass(frozen=True, slots=True, eq=False)
class Sardnet:
    """A square self-organising map whose activation pattern represents a multiset of inputs."""

    weights: Float32Array  # (units, inputs), with the units in row-major order.

    @classmethod
    def from_inputs(cls, inputs: Float32Array, rng: np.random.Generator) -> Sardnet:
        """Train a map by Kohonen's rule so that each row of (n, input units) `inputs` wins its own unit."""
        side = math.ceil(math.sqrt(len(inputs) + SPARE_UNIT_COUNT))
        coordinates = np.indices((side, side)).reshape(2, -1).T
        squared_distances = np.square(coordinates[:, None] - coordinates).sum(axis=2)
        weights = rng.random((side * side, inputs.shape[1]), np.float32)
        for radius in np.geomspace(side / 2, FINAL_RADIUS, EPOCH_COUNT):
            update_rates = (LEARNING_RATE * np.exp(-squared_distances / (2 * radius**2))).astype(np.float32)
            active = np.zeros(len(weights), bool)
            for row in rng.permutation(inputs):
                offsets = row - weights
                winner = np.where(active, np.inf, np.einsum("ij,ij->i", offsets, offsets)).argmin()
                weights += np.where(active, 0, update_rates[winner])[:, None] * offsets
                active[winner] = True
        return cls((np.round(weights * QUANTISATION_LEVELS) / QUANTISATION_LEVELS).astype(np.float32))

    def make_activations(self, stream_count: int) -> Bools:
        """Return a (stream_count, units) activation mask with no active unit."""
        return np.zeros((stream_count, len(self.weights)), bool)

    def activate_units(self, active: Bools, inputs: Float32Array) -> None:
        """Set in each row of `active` the inactive unit nearest to that row of `inputs`, if nonzero."""
        (streams,) = np.nonzero(inputs.any(axis=1))
        distances = np.square(self.weights).sum(axis=1) - 2 * inputs[streams] @ self.weights.T
        distances[active[streams]] = np.inf
        active[streams, distances.argmin(axis=1)] = True
