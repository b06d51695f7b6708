"""Parametric sample parts as meshes without analytic faces. Lengths are millimetres."""

import numpy as np
from manifold3d import CrossSection, Manifold

from partsight.demo.demo_parts import (  # noqa: F401  The demo's parts serve the tests too.
    BRACKET_BASE_HOLES,
    BRACKET_WALL_HOLES,
    PLATE_HOLES,
    SEGMENT_COUNT,
    convert_to_model,
    drill_holes,
    make_bolt,
    make_bracket,
    make_bracket_solid,
    make_bushing,
    make_dented_bracket,
    make_hexagonal_prism,
    make_plate,
    make_rod,
    make_washer,
    mirror_model,
    revolve_profile,
)
from partsight.geometry.arrays import Pose
from partsight.geometry.model import Model


def transform_mesh(model: Model, pose: Pose) -> Model:
    """Return the mesh of `model` transformed by the (4, 4) `pose`."""
    return Model(model.vertices @ pose[:3, :3].T + pose[:3, 3], model.triangles)


def make_block(size: tuple[float, float, float] = (40.0, 25.0, 10.0)) -> Model:
    """Return a cuboid of `size` with a corner at the origin."""
    return convert_to_model(Manifold.cube(size))


def make_nut(across_flats: float = 13.0, bore: float = 8.0, height: float = 6.5) -> Model:
    """Return a hexagon nut about z, without a thread."""
    return convert_to_model(drill_holes(make_hexagonal_prism(across_flats, height), [(0, 0, bore)]))


def make_bent_tube(
    outer: float = 10.0,
    bore: float = 7.0,
    bend_radius: float = 25.0,
    degrees: float = 90.0,
    segments: int = 32,
) -> Model:
    """Return an elbow about z with the diameters `outer` and `bore`; it is solid if `bore` is 0."""
    section = CrossSection.circle(outer / 2, segments) - CrossSection.circle(bore / 2, segments)
    return convert_to_model(section.translate((bend_radius, 0)).revolve(segments, degrees))


def make_knob(ball: float = 20.0, stem: float = 8.0, length: float = 25.0, segments: int = 48) -> Model:
    """Return a sphere of diameter `ball` on a stem that tapers from diameter `stem` to half of that."""
    radius = ball / 2
    latitudes = np.linspace(-np.arccos(stem / ball), np.pi / 2, segments // 2)
    arc = [(radius * np.cos(angle), radius * np.sin(angle)) for angle in latitudes[:-1]]
    return convert_to_model(revolve_profile([(0, -length), (stem / 4, -length), *arc, (0, radius)], segments))


def make_pebble(seed: int = 0, size: float = 40.0, segments: int = 64) -> Model:
    """Return a smooth, asymmetric free-form solid about `size` long."""
    sphere = convert_to_model(Manifold.sphere(1.0, segments))
    rng = np.random.default_rng(seed)
    waves = np.sin(sphere.vertices @ rng.normal(0, 1.6, (3, 6)) + rng.uniform(0, 2 * np.pi, 6))
    radii = size / 2 * (1 + 0.07 * waves.sum(axis=1, keepdims=True))
    return Model(sphere.vertices * radii * (1.0, 0.7, 0.5), sphere.triangles)


def make_sample_parts() -> dict[str, Model]:
    """Return a small catalogue by name, with a size family and a mirror pair."""
    return {
        "washer": make_washer(),
        "nut": make_nut(),
        "bolt-8x30": make_bolt(),
        "bolt-8x35": make_bolt(length=35.0),
        "bushing": make_bushing(),
        "plate": make_plate(),
        "bracket-left": make_bracket(),
        "bracket-right": mirror_model(make_bracket()),
        "elbow": make_bent_tube(),
        "knob": make_knob(),
        "pebble": make_pebble(),
    }
