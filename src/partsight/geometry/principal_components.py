"""Principal component analysis of weighted 3D points."""

from typing import NamedTuple

import numpy as np

from partsight.geometry.arrays import Floats


class PrincipalComponents(NamedTuple):
    variances: Floats  # (..., 3), descending.
    axes: Floats  # (..., 3, 3) unit rows of arbitrary sign. The last is the normal of a planar patch.


def compute_principal_components(
    points: Floats, weights: Floats | None = None, *, centred: bool = True
) -> PrincipalComponents:
    """Return the principal components of (..., n, 3) `points` with optional (..., n) `weights`.

    With `centred=False`, moments are about the origin instead of the centroid, as directions require.
    """
    weights = np.ones(points.shape[:-1]) if weights is None else weights
    total_weights = weights.sum(axis=-1)[..., None, None]
    offsets = points - weights[..., None, :] @ points / total_weights if centred else points
    variances, axes = decompose_covariance((weights[..., None] * offsets).swapaxes(-1, -2) @ offsets)
    return PrincipalComponents(variances / total_weights[..., 0], axes)


def decompose_covariance(covariances: Floats) -> PrincipalComponents:
    """Return the eigenvalues and eigenvectors of (..., 3, 3) `covariances`, largest first."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariances)
    return PrincipalComponents(eigenvalues[..., ::-1], eigenvectors.swapaxes(-1, -2)[..., ::-1, :])
