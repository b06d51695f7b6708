"""The retrieval formula of Ferreira et al.: which stored object an observation is."""

from typing import Any

import numpy as np

from partsight.mixture.packed_matmul import Float64Array


def retrieve_objects(log_likelihoods: Float64Array, memberships: Any) -> Float64Array:
    """Return the (observations, stored) P(k | V), proportional to P(k) sum_j z_kj P(V | theta_j).

    `log_likelihoods` holds (observations, components) values of log P(V | theta_j), and `memberships` holds
    (stored, components) values of P(k) z_kj, as a dense or a sparse array.
    """
    # Scaling by each component's mass keeps the largest term from underflowing.
    mass = memberships.sum(axis=0)
    with np.errstate(divide="ignore"):
        log_joint = log_likelihoods + np.log(mass)
    posteriors = np.exp(log_joint - np.logaddexp.reduce(log_joint, axis=1, keepdims=True))
    return np.asarray((posteriors / np.where(mass > 0, mass, 1)) @ memberships.T)
