"""Orientation of a point cloud's normals by visibility voting."""

from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Floats, Points
from partsight.geometry.point_cloud.kernels import fill_visibility_mask
from partsight.geometry.pose import build_frame_along, sample_sphere_directions

_UPPER_HEMISPHERE = sample_sphere_directions(160)[:80]
VIEWPOINTS = np.vstack([_UPPER_HEMISPHERE, -_UPPER_HEMISPHERE])
_FRAMES = build_frame_along(_UPPER_HEMISPHERE).astype(np.float32)
PIXEL_SPACINGS = 1.6  # Leaves few pixels of a surface empty.
MAX_RADIUS_PIXELS = 100  # Bounds the size of the depth buffer.
MARGIN_PIXELS = 0.35  # The height error over one pixel of a normal that is 20 degrees off.
MARGIN_SIGMAS = 4.0  # So that noise does not occlude a point's own surface.
FULL_VIEW_COSINE = 0.3  # Votes at a lower incidence cosine are down-weighted.
MIN_SINGLE_VIEW_FRACTION = 0.68  # No view of a closed surface shows much more than half of it.
VOTE_EXPONENT = 25.0  # A viewpoint that sees 10% more of the points has 12 times the weight.
MIN_ELEVATION_SINE = 0.1  # Of the scanner above the support plane.


@dataclass(frozen=True, slots=True, eq=False)
class OrientedNormals:
    """Outward normals, and what their visibility shows about the scan."""

    normals: Points  # Out of the material.
    is_single_view: bool  # Nearly all points are visible from one viewpoint.
    is_sign_ambiguous: bool  # The convex and concave interpretations are both possible.


def orient_normals(
    cloud: Points, probes: Points, normals: Points, spacing_mm: float, noise_mm: float, up: Floats | None
) -> OrientedNormals:
    """Flip the (n, 3) `normals` at `probes` towards the viewpoints from which `cloud` is visible.

    `up` is the normal of the support plane, if there is one.
    """
    centre = cloud.mean(axis=0)
    radius_mm = float(np.linalg.norm(np.vstack([cloud, probes]) - centre, axis=1).max())
    pixel_mm = max(PIXEL_SPACINGS * spacing_mm, radius_mm / MAX_RADIUS_PIXELS)
    is_visible = np.empty((len(VIEWPOINTS), len(probes)), bool)
    fill_visibility_mask(
        np.ascontiguousarray((cloud - centre).T / pixel_mm, np.float32),
        np.ascontiguousarray((probes - centre).T / pixel_mm, np.float32),
        np.ascontiguousarray(normals),
        _FRAMES,
        2 * int(radius_mm / pixel_mm) + 4,
        MARGIN_PIXELS + MARGIN_SIGMAS * noise_mm / pixel_mm,
        is_visible,
    )
    signed_visibility = is_visible.T * np.clip(normals @ VIEWPOINTS.T / FULL_VIEW_COSINE, -1, 1)
    visible_fractions = np.abs(signed_visibility).mean(axis=0)
    if up is not None:
        visible_fractions[VIEWPOINTS @ up < MIN_ELEVATION_SINE] = -1
    is_single_view = bool(visible_fractions.max() > MIN_SINGLE_VIEW_FRACTION)
    is_sign_ambiguous = is_single_view and up is None
    if is_sign_ambiguous:
        visible_fractions[VIEWPOINTS @ VIEWPOINTS[visible_fractions.argmax()] < 0] = -1
    votes = (
        signed_visibility @ np.exp(VOTE_EXPONENT * visible_fractions)
        if is_single_view
        else signed_visibility @ (visible_fractions > 0)
    )
    outward_normals = np.where(votes[:, None] < 0, -normals, normals)
    if is_sign_ambiguous and np.einsum("ij,ij->", outward_normals, probes - centre) < 0:
        outward_normals = -outward_normals  # Parts are more often convex than concave.
    return OrientedNormals(outward_normals, is_single_view, is_sign_ambiguous)
