"""View templates: the descriptors of a part from its stable poses and from a sphere of directions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from partsight.geometry.arrays import Arrays, Floats, Ints
from partsight.geometry.pose import sample_sphere_directions
from partsight.identification.photos.mesh_decimation import DecimatedMesh
from partsight.identification.photos.retrieval.descriptor import (
    HullMoments,
    RingSpectra,
    compute_descriptors,
)
from partsight.identification.photos.retrieval.view_sampling import sample_views
from partsight.imaging.render import compute_view_rotation

SPHERE_VIEW_COUNT = 280  # 12 degrees apart: within the range of pose refinement.
MAX_STABLE_VIEW_COUNT = 12  # Overhead views of the most probable stable poses.
QUANTISATION_STEP = 1 / 100  # Maps coefficients of magnitude up to 1.27 to int8.
# Mirrored to match the order of stored views.
_SPHERE_DIRECTIONS = sample_sphere_directions(SPHERE_VIEW_COUNT) * (1, -1, 1)


@dataclass(frozen=True, eq=False)
class ViewTemplates:
    """The poses and quantised descriptors of n rendered views of one part."""

    rotations: Floats  # (n, 3, 3) from mesh coordinates to each view's camera coordinates.
    centres_mm: Floats  # (n, 2) hull centroids, relative to the mesh origin.
    sqrt_covariances_mm: Floats  # (n, 2, 2) of the hulls.
    coefficients: NDArray[np.int8]  # (harmonics, real then imaginary parts, n), in `QUANTISATION_STEP`.
    stable_poses: Floats  # See `compute_stable_poses`.

    @classmethod
    def from_mesh(cls, mesh: DecimatedMesh, stable_poses: Floats) -> ViewTemplates:
        """Render and describe `mesh` from above its `stable_poses` and from all sphere directions."""
        directions = np.vstack([stable_poses[:MAX_STABLE_VIEW_COUNT, :3], _SPHERE_DIRECTIONS])
        rotations = np.array([compute_view_rotation(direction) for direction in directions])
        samples = sample_views(mesh, rotations)
        grids, hull_moments = zip(*samples, strict=True)
        return cls.from_grids(rotations, grids, hull_moments, stable_poses)

    @classmethod
    def from_grids(
        cls,
        rotations: Floats,
        grids: Sequence[Floats],
        hull_moments: Sequence[HullMoments],
        stable_poses: Floats,
    ) -> ViewTemplates:
        """Describe the views at `rotations` from their polar `grids` and their `hull_moments` in mm."""
        sqrt_covariances = np.array([moments.sqrt_covariance for moments in hull_moments])
        descriptors = (
            compute_descriptors(np.array(grids), sqrt_covariances).transpose(1, 2, 0) / QUANTISATION_STEP
        )
        quantised = np.rint(np.concatenate([descriptors.real, descriptors.imag], axis=1)).clip(-127, 127)
        centres = np.array([moments.centre for moments in hull_moments])
        return cls(rotations, centres, sqrt_covariances, quantised.astype(np.int8, order="C"), stable_poses)

    @cached_property
    def energies(self) -> Floats:
        """The (n,) squared norms of the descriptors."""
        values = self.coefficients.astype(np.float32)
        return np.asarray(np.einsum("hcv,hcv->v", values, values) * np.float32(QUANTISATION_STEP**2))

    @cached_property
    def log_breadths_mm(self) -> Floats:
        """The (n,) logarithms of `HullMoments.breadth`."""
        xx, xy, yx, yy = self.sqrt_covariances_mm.reshape(-1, 4).T
        return np.asarray(np.log(12 * (xx * yy - xy * yx)) / 2)

    def decode_descriptors(self, view_indices: Ints | slice = slice(None)) -> RingSpectra:
        """Return the dequantised complex descriptors of `view_indices` (default: all)."""
        real, imaginary = np.split(self.coefficients[..., view_indices].astype(np.float32), 2, axis=1)
        return np.asarray(QUANTISATION_STEP * (real + 1j * imaginary).transpose(2, 0, 1))

    def to_arrays(self) -> Arrays:
        """Return the stored form of the templates."""
        poses = [self.rotations.reshape(-1, 9), self.centres_mm, self.sqrt_covariances_mm.reshape(-1, 4)]
        return {
            "poses": np.hstack(poses).astype(np.float32),
            "coefficients": self.coefficients,
            "resting": self.stable_poses,
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> ViewTemplates:
        """Restore the templates from the result of `to_arrays`."""
        poses = arrays["poses"]
        return cls(
            poses[:, :9].reshape(-1, 3, 3),
            poses[:, 9:11],
            poses[:, 11:].reshape(-1, 2, 2),
            arrays["coefficients"],
            arrays["resting"],
        )
