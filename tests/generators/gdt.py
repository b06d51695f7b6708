"""A small part, and scans of it with one geometric deviation whose minimum zone is known exactly."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from manifold3d import Manifold

from partsight.geometry.fitting.least_squares import compute_distances_and_normals
from partsight.geometry.point_cloud.sampling import sample_surface
from partsight.geometry.scan import Scan
from partsight.geometry.segmentation.face_recovery import recover_faces
from partsight.inspection.characteristics.limits_file import parse_limits
from partsight.inspection.features.nominal import get_nominal_model
from partsight.inspection.pipeline import inspect_scan
from tests.generators.parts import convert_to_model

POINT_COUNT = 11_000  # About 0.55 mm apart.
NOISE_MM = 0.01
OUTLIER_FRACTION = 0.003
# A point on each face of a 36 x 24 x 8 block with a bored boss, two holes, a slot and a bevelled corner.
POINTS = {
    "bottom": [30, 3, 0],
    "top": [30, 3, 8],
    "left": [0, 10, 4],
    "front": [18, 0, 4],
    "back": [18, 24, 4],
    "bevel": [2.5, 21.5, 4],
    "boss": [19, 12, 12],
    "boss top": [17, 12, 16],
    "bore": [15.5, 12, 8],
    "hole": [28.5, 5.5, 4],
    "other hole": [28.5, 18.5, 4],
    "slot front": [33, 9, 4],
    "slot back": [33, 15, 4],
}
DATUM_FACES = {
    "A": ["bottom"],
    "B": ["left"],
    "C": ["front"],
    "D": ["boss"],
    "E": ["front", "back"],
    "F": ["bore"],
}
X, Y, Z = np.eye(3)


@cache
def get_block():
    """Return the model."""
    solid = Manifold.cube((36, 24, 8)) + Manifold.cylinder(16, 7, 7, 48).translate((12, 12, 0))
    for x, y, radius in ((12, 12, 3.5), (26, 5.5, 2.5), (26, 18.5, 2.5)):
        solid -= Manifold.cylinder(20, radius, radius, 48).translate((x, y, -1))
    solid -= Manifold.cube((10, 6, 10)).translate((30, 9, -1))
    return recover_faces(convert_to_model(solid.trim_by_plane((0.5**0.5, -(0.5**0.5), 0), -19 * 0.5**0.5)))


def find_face(name):
    """Return the index of the face `name`."""
    nominal = get_nominal_model(get_block())
    return nominal.face_of_triangle[nominal.surface.find_closest_points([POINTS[name]]).triangles[0]]


def simulate_points(displacements, seed=0):
    """Return a noisy scan. `displacements` maps a face's name to a function of its points and normals."""
    rng, model = np.random.default_rng(seed), get_block()
    samples = sample_surface(model, POINT_COUNT, rng)
    points, faces = samples.points.copy(), model.face_of_triangle[samples.triangles]
    functions = {find_face(name): function for name, function in displacements.items()}
    for index, face in enumerate(model.faces):
        distances, normals = compute_distances_and_normals(face, points[faces == index])
        exact = points[faces == index] - distances[:, None] * normals
        points[faces == index] = exact + (functions[index](exact, normals) if index in functions else 0)
    outliers = rng.uniform((-5, -5, -5), (41, 29, 21), (int(OUTLIER_FRACTION * POINT_COUNT), 3))
    return np.vstack([points + rng.normal(0, NOISE_MM, points.shape), outliers])


def format_entry(names, body):
    """Return a `[[feature]]` table for the faces `names`, which are separated by commas."""
    return f"[[feature]]\nat = {[POINTS[name] for name in names.split(', ')]}\n{body}\n"


def inspect_block(displacements, toml, seed=0, general="tolerance = 1.0"):
    """Inspect a scan with `displacements` against `toml`, which may refer to `DATUM_FACES`."""
    datums = "".join(
        format_entry(", ".join(names), f'datum = "{label}"') for label, names in DATUM_FACES.items()
    )
    limits = parse_limits(toml=f"{general}\n{toml}{datums}", source="block.toml")
    return inspect_scan(Scan(simulate_points(displacements, seed)), get_block(), limits, pose=np.eye(4))


def along_normal(heights):
    """Return the displacement that adds `heights(x, y, z)` of material."""
    return lambda points, normals: np.asarray(heights(*points.T))[..., None] * normals


def translate(vector):
    return lambda points, normals: vector


def bend_axis(direction, offsets):
    """Return the displacement of each section by `offsets(z)` along `direction`."""
    return lambda points, normals: np.outer(offsets(points[:, 2]), direction)


def add_lobes(count, amplitude_mm, taper_mm=0.0):
    """Return lobes about the axis of the boss, and a taper of `taper_mm` in radius over its height."""
    return along_normal(
        lambda x, y, z: amplitude_mm * np.cos(count * np.arctan2(y - 12, x - 12)) + taper_mm * (z - 12) / 8
    )


def combine(*displacements):
    return lambda points, normals: sum(displace(points, normals) for displace in displacements)


def add_material(thickness_mm):
    return lambda points, normals: thickness_mm * normals


@dataclass(frozen=True)
class Case:
    """A tolerance, and displacements that give it a value of `v` along a horizontal unit direction `d`."""

    faces: str
    template: str  # The entry's body, with `ZONE` for the zone and its number.
    displace: Callable
    extra: str = ""  # Further entries.
    bonus_mm: float = 0.0

    def format_toml(self, zone_mm):
        return (
            format_entry(self.faces, self.template.replace("ZONE", f"zone = {zone_mm}, number = 1"))
            + self.extra
        )


ABC = 'datums = ["A", "B", "C"]'
CASES = {
    "flatness, bow": Case(
        "top",
        "flatness = { ZONE }",
        lambda v, d: {"top": along_normal(lambda x, y, z: v * (y / 12 - 1) ** 2)},
    ),
    "flatness, dent": Case(
        "front",
        "flatness = { ZONE }",
        lambda v, d: {
            "front": along_normal(lambda x, y, z: -v * np.clip(1.5 - np.hypot(x - 18, z - 4) / 2.5, 0, 1))
        },
    ),
    "straightness, lines": Case(
        "back",
        "straightness = { ZONE, direction = [1, 0, 0] }",
        lambda v, d: {
            "back": along_normal(lambda x, y, z: v * ((x - 20.5) / 15.5) ** 2 + v * (z / 4 - 1) ** 2 / 4)
        },
    ),
    "straightness, axis": Case(
        "bore",
        'straightness = { ZONE, shape = "cylindrical" }',
        lambda v, d: {"bore": bend_axis(d, lambda z: v * (z / 8 - 1) ** 2)},
    ),
    "roundness, oval": Case("boss", "roundness = { ZONE }", lambda v, d: {"boss": add_lobes(2, v / 2, v)}),
    "roundness, lobed": Case("bore", "roundness = { ZONE }", lambda v, d: {"bore": add_lobes(3, v / 2)}),
    "cylindricity": Case(
        "boss", "cylindricity = { ZONE }", lambda v, d: {"boss": add_lobes(2, v / 4, v / 2)}
    ),
    "perpendicularity, plane": Case(
        "left",
        'perpendicularity = { ZONE, datums = ["A"] }',
        lambda v, d: {"left": along_normal(lambda x, y, z: v * z / 8 + y / 200)},
    ),
    "perpendicularity, axis": Case(
        "hole",
        'perpendicularity = { ZONE, datums = ["A"] }',
        lambda v, d: {"hole": bend_axis(d, lambda z: 0.1 + v * z / 8)},
    ),
    "parallelism": Case(
        "top",
        'parallelism = { ZONE, datums = ["A"] }',
        lambda v, d: {"top": along_normal(lambda x, y, z: v * x / 36)},
    ),
    "angularity": Case(
        "bevel",
        'angularity = { ZONE, datums = ["A", "B"] }',
        lambda v, d: {"bevel": along_normal(lambda x, y, z: v * x / 5)},
    ),
    "position": Case("hole", f"position = {{ ZONE, {ABC} }}", lambda v, d: {"hole": translate(v / 2 * d)}),
    "position, maximum material": Case(
        "hole",
        f'diameter = [-0.05, 0.3]\nposition = {{ ZONE, {ABC}, modifier = "M" }}',
        lambda v, d: {"hole": combine(translate(v / 2 * d), add_material(-0.05))},
        bonus_mm=0.15,
    ),
    "position, least material": Case(
        "boss",
        f'diameter = [-0.05, 0.3]\nposition = {{ ZONE, {ABC}, modifier = "L" }}',
        lambda v, d: {"boss": combine(translate(v / 2 * d), add_material(0.025))},
        bonus_mm=0.1,
    ),
    "position, composite": Case(
        "hole, other hole",
        f'position = [{{ zone = 1.5, {ABC} }}, {{ ZONE, datums = ["A"], composite = true }}]',
        lambda v, d: {"hole": translate(0.2 * X + v / 2 * Y), "other hole": translate(0.1 * X - v / 2 * Y)},
    ),
    "position, projected": Case(
        "bore",
        f"position = {{ ZONE, {ABC}, projected = 8 }}",
        lambda v, d: {"bore": bend_axis(d, lambda z: v / 2 * (8 - z) / 16)},
    ),
    "position, datum shift": Case(
        "boss",
        'position = { ZONE, datums = ["A", "F(M)"] }',
        lambda v, d: {"boss": translate((v / 2 + 0.1) * d)},
        format_entry("bore", "diameter = 0.2"),
    ),
    "concentricity": Case(
        "bore", 'concentricity = { ZONE, datums = ["A", "D"] }', lambda v, d: {"bore": translate(v / 2 * d)}
    ),
    "symmetry": Case(
        "slot front, slot back",
        'symmetry = { ZONE, datums = ["E"] }',
        lambda v, d: dict.fromkeys(
            ("slot front", "slot back"), combine(translate(v / 2 * Y), add_material(0.05))
        ),
    ),
    "circular runout": Case(
        "boss",
        'circular_runout = { ZONE, datums = ["F"] }',
        lambda v, d: {"boss": combine(translate(v / 2 * d), add_lobes(2, 0, v))},
    ),
    "total runout, radial": Case(
        "boss",
        'total_runout = { ZONE, datums = ["F"] }',
        lambda v, d: {"boss": combine(translate(v / 4 * d), add_lobes(2, 0, v / 2))},
    ),
    "total runout, axial": Case(
        "boss top",
        'total_runout = { ZONE, datums = ["F"] }',
        lambda v, d: {"boss top": along_normal(lambda x, y, z: 0.1 + v * x / 14)},
    ),
    "surface profile": Case(
        "boss, boss top", f"surface_profile = {{ ZONE, {ABC} }}", lambda v, d: {"boss": translate(v / 2 * d)}
    ),
    "surface profile, no datum": Case(
        "boss",
        "surface_profile = { ZONE }",
        lambda v, d: {"boss": combine(translate(0.1 * d), add_material(v / 2))},
    ),
    "line profile": Case(
        "boss",
        "line_profile = { ZONE }",
        lambda v, d: {"boss": combine(add_lobes(2, v / 2), bend_axis(d, lambda z: 0.1 * (z / 4 - 3) ** 2))},
    ),
}


def run_case(name, zone_mm, ratio, seed):
    """Inspect `name` at `ratio` of its limit. Return the result, its worst measurement and the truth."""
    case, angle = CASES[name], np.random.default_rng(seed).uniform(0, 2 * np.pi)
    value_mm = ratio * (zone_mm + case.bonus_mm)
    displacements = case.displace(value_mm, np.array([np.cos(angle), np.sin(angle), 0.0]))
    result = inspect_block(displacements, case.format_toml(zone_mm), seed)
    measurements = [item for feature in result.features for item in feature.measurements if item.number == 1]
    return result, max(measurements, key=lambda item: item.measured_mm or 0.0), value_mm
