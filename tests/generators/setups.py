"""Simulated scans of a part in a fixture, and from several sides."""

import numpy as np
from manifold3d import Manifold

from partsight.geometry.pose import apply_pose, build_frame_along, sample_random_pose
from partsight.geometry.scan import Scan
from partsight.geometry.scan_simulator import simulate_scan
from tests.generators.parts import convert_to_model

FIXTURES = ("vise", "jaws", "parallels", "stand-offs", "putty", "side putty", "clamp")
NOISE_MM = 0.02


def make_box(low, high):
    return Manifold.cube(tuple(np.subtract(high, low))).translate(tuple(low))


def orient_solid(solid, up):
    """Return `solid` rotated so that its direction `up` is +z."""
    frame = build_frame_along(np.asarray(up, float))
    return solid.transform(np.column_stack([frame, np.zeros(3)]))


def make_fixture(kind, solid, rng):
    """Return a fixture of `kind`, one of `FIXTURES`, with random proportions, that holds `solid` along +z."""
    low, high = np.reshape(solid.bounding_box(), (2, 3))
    (x, y, _), extent = (low + high) / 2, high - low
    size, z = np.linalg.norm(extent), low[2]
    height, width = size * rng.uniform(0.08, 0.2, 2)
    if kind in ("vise", "jaws"):
        half, top = extent[0] * rng.uniform(0.25, 0.7), z + extent[2] * rng.uniform(0.2, 0.6)
        jaws = make_box((x - half, low[1] - width, z - height), (x + half, low[1], top))
        jaws += make_box((x - half, high[1], z - height), (x + half, high[1] + width, top))
        base = make_box(
            (x - half - 3, low[1] - 2 * width, z - 2 * height),
            (x + half + 3, high[1] + 2 * width, z - height),
        )
        return jaws + base if kind == "vise" else jaws
    if kind == "parallels":
        bar = make_box((-width / 4, low[1] - width, z - height), (width / 4, high[1] + width, z))
        return bar.translate((x - 0.3 * extent[0], 0, 0)) + bar.translate((x + 0.3 * extent[0], 0, 0))
    if kind == "stand-offs":
        pin = Manifold.cylinder(height, width / 3, width / 3, 32).translate((x, y, z - height))
        offsets = np.array([(-0.38, -0.35, 0), (-0.38, 0.35, 0), (0.38, 0, 0)]) * extent
        return sum((pin.translate(tuple(offset)) for offset in offsets), Manifold())
    if kind == "clamp":
        post = make_box((high[0] + 4, y - width / 2, z), (high[0] + 4 + width, y + width / 2, high[2]))
        return post + make_box(
            (x, y - width / 2, high[2]), (high[0] + 4 + width, y + width / 2, high[2] + height / 2)
        )
    blob = Manifold.sphere(1.0, 32)
    if kind == "putty":
        blob = blob.scale((0.3 * extent[0], 0.65 * extent[1], 1.2 * height)).translate((x, y, z - height))
        return blob.trim_by_plane((0, 0, 1), z - height) - solid.hull()
    blob = blob.scale((width, width, min(height, 0.8 * extent[2]))).translate((x, low[1], z))
    return blob.trim_by_plane((0, 0, 1), z) - solid.hull()


def scan_scene(solid, spacing_mm, rng, *, table=True, name="the scan"):
    """Return a scan of `solid` from above and all round, in a random pose, with or without its `table`."""
    model = convert_to_model(solid)
    simulated = simulate_scan(
        model,
        int(rng.integers(1 << 30)),
        all_round=True,
        table=True,
        noise_mm=NOISE_MM,
        spacing_mm=spacing_mm,
        up=np.array([0.0, 0.0, 1.0]),
    )
    points = apply_pose(simulated.pose, simulated.scan.points)
    is_kept = np.abs(points - model.vertices.mean(axis=0)).max(axis=1) < 0.8 * model.diagonal_mm
    if not table:
        is_kept &= points[:, 2] > model.vertices[:, 2].min() + 10 * NOISE_MM
    return Scan(apply_pose(sample_random_pose(rng), points[is_kept]), name)


def scan_both_sides(solid, spacing_mm, rng, **options):
    """Return a scan of `solid` upright and one of it upside down."""
    return [
        scan_scene(orient_solid(solid, (0, 0, sign)), spacing_mm, rng, name=name, **options)
        for sign, name in ((1, "top"), (-1, "bottom"))
    ]
