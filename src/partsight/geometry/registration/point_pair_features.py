"""Point pair feature voting (Drost et al., 2010), in cylindrical coordinates about the first normal.

These need no inverse cosines and, unlike the paper's three angles, distinguish a pair from its mirror image.
"""

import numpy as np

from partsight._jit import kernel
from partsight.geometry.arrays import Floats, Ints

DISTANCE_BIN_COUNT = 20  # In a model's diagonal, as in the paper.
ANGLE_BIN_COUNT = 32  # A power of two, so that angles wrap with a bit mask.
# Radius bins, height bins, and three levels for each normal component.
FEATURE_KEY_COUNT = DISTANCE_BIN_COUNT * (2 * DISTANCE_BIN_COUNT + 1) * 27
NORMAL_QUANTISATION_GAIN = 1.3  # A normal's component rounds to 0 within 22.5 degrees of the plane.


@kernel(fastmath=True)
def compute_pair_features(
    frames: Floats, points: Floats, normals: Floats, keys: Ints, angle_bins: Ints
) -> None:
    """Fill the (k, n) `keys` and `angle_bins` of (3, n) `points` and `normals` in the first k's `frames`.

    Lengths are in distance bins. Out-of-range pairs, and a point with itself, get the key FEATURE_KEY_COUNT.
    """
    for reference in range(len(frames)):
        a, b, c = frames[reference, 0, 0], frames[reference, 0, 1], frames[reference, 0, 2]
        d, e, f = frames[reference, 1, 0], frames[reference, 1, 1], frames[reference, 1, 2]
        g, h, i = frames[reference, 2, 0], frames[reference, 2, 1], frames[reference, 2, 2]
        x0, y0, z0 = points[0, reference], points[1, reference], points[2, reference]
        for paired in range(points.shape[1]):
            x, y, z = points[0, paired] - x0, points[1, paired] - y0, points[2, paired] - z0
            x, y, z = a * x + b * y + c * z, d * x + e * y + f * z, g * x + h * y + i * z
            u, v, w = normals[0, paired], normals[1, paired], normals[2, paired]
            u, v, w = a * u + b * v + c * w, d * u + e * v + f * w, g * u + h * v + i * w
            radius = np.sqrt(x * x + y * y) + 1e-9
            x, y = x / radius, y / radius
            normal_code = (
                int(NORMAL_QUANTISATION_GAIN * (u * x + v * y) + 1.5) * 9
                + int(NORMAL_QUANTISATION_GAIN * (v * x - u * y) + 1.5) * 3
            )
            key = (
                (int(radius) * (2 * DISTANCE_BIN_COUNT + 1) + int(z + DISTANCE_BIN_COUNT + 0.5)) * 27
                + normal_code
                + int(NORMAL_QUANTISATION_GAIN * w + 1.5)
            )
            keys[reference, paired] = (
                key
                if (radius > 0.5) & (radius < DISTANCE_BIN_COUNT) & (abs(z) < DISTANCE_BIN_COUNT)
                else FEATURE_KEY_COUNT
            )
            # Approximates the angle within the quadrant, in revolutions, to one degree.
            component_difference = abs(y) - abs(x)
            angle = 0.125 + component_difference * (
                0.1095 + 0.0155 * component_difference * component_difference
            )
            angle = angle if x >= 0 else 0.5 - angle
            angle_bins[reference, paired] = int(ANGLE_BIN_COUNT * (angle if y >= 0 else 1 - angle)) & (
                ANGLE_BIN_COUNT - 1
            )


@kernel
def build_feature_table(keys: Ints, angle_bins: Ints, bucket_starts: Ints, entries: Ints) -> None:
    """Counting-sort a model's pairs by key into `entries`, each a reference index and an angle bin.

    `bucket_starts` must hold FEATURE_KEY_COUNT + 3 zeros.
    """
    for reference in range(keys.shape[0]):
        for paired in range(keys.shape[1]):
            bucket_starts[keys[reference, paired] + 2] += 1
    for key in range(1, len(bucket_starts)):
        bucket_starts[key] += bucket_starts[key - 1]
    for reference in range(keys.shape[0]):
        for paired in range(keys.shape[1]):
            key = keys[reference, paired] + 1
            entries[bucket_starts[key]] = reference * ANGLE_BIN_COUNT + angle_bins[reference, paired]
            bucket_starts[key] += 1


@kernel(fastmath=True)
def accumulate_votes(
    keys: Ints, angle_bins: Ints, bucket_starts: Ints, entries: Ints, max_occurrences: int, votes: Floats
) -> None:
    """Add each scan pair's `votes` for a model sample and an angle bin; frequent features weigh less."""
    for reference in range(keys.shape[0]):
        for paired in range(keys.shape[1]):
            key, angle_bin = keys[reference, paired], angle_bins[reference, paired]
            occurrences = bucket_starts[key + 1] - bucket_starts[key]
            if key < FEATURE_KEY_COUNT and occurrences <= max_occurrences:
                weight = np.float32(1 / np.sqrt(occurrences + 20.0))
                for entry_index in range(bucket_starts[key], bucket_starts[key + 1]):
                    entry = entries[entry_index]
                    votes[
                        reference, (entry & -ANGLE_BIN_COUNT) | ((entry - angle_bin) & (ANGLE_BIN_COUNT - 1))
                    ] += weight
