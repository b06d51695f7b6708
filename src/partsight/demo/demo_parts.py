"""Parametric sample parts for the demo and the tests. Lengths are millimetres."""

from collections.abc import Sequence

import numpy as np
from manifold3d import CrossSection, Manifold

from partsight.files.cad.mesh_formats import encode_stl
from partsight.files.input_file import InputFile
from partsight.geometry.model import Model

SEGMENT_COUNT = 64  # Per circle: the chord error is 0.12% of the radius.
type Hole = tuple[float, float, float]  # x and y on the face, then the diameter.
PLATE_HOLES = ((8.0, 8.0, 5.0), (52.0, 8.0, 5.0), (8.0, 32.0, 5.0), (52.0, 32.0, 5.0))
BRACKET_BASE_HOLES = ((20.0, 10.0, 4.0), (48.0, 12.0, 6.0), (36.0, 28.0, 10.0))
BRACKET_WALL_HOLES = ((12.0, 20.0, 8.0),)
BRACKET_THICKNESS = 6.0


def make_demo_models() -> dict[str, Model]:
    """Return a small catalogue by name, with a mirror pair and two neighbouring sizes."""
    return {
        "bracket": make_bracket(),
        "bracket-left": mirror_model(make_bracket()),
        "bushing": make_bushing(),
        "plate": make_plate(),
        "washer": make_washer(),
        "bolt-8x30": make_bolt(),
        "bolt-8x35": make_bolt(length=35.0),
    }


def make_demo_cad_files() -> list[InputFile]:
    """Return the sample parts as in-memory STL files."""
    return [InputFile(f"{name}.stl", encode_stl(model)) for name, model in make_demo_models().items()]


def make_washer(
    outer: float = 20.0, bore: float = 10.5, thickness: float = 2.0, segments: int = SEGMENT_COUNT
) -> Model:
    """Return a washer about z with the diameters `outer` and `bore`."""
    return convert_to_model(drill_holes(make_rod(outer, thickness, segments), [(0, 0, bore)], segments))


def make_bolt(diameter: float = 8.0, length: float = 30.0, segments: int = SEGMENT_COUNT) -> Model:
    """Return a bolt with a hexagon head below z = 0 and a shank with a chamfered tip above it."""
    radius, chamfer, head = diameter / 2, diameter / 10, 0.65 * diameter
    profile = [(0, 0), (radius, 0), (radius, length - chamfer), (radius - chamfer, length), (0, length)]
    return convert_to_model(
        revolve_profile(profile, segments)
        + make_hexagonal_prism(1.625 * diameter, head).translate((0, 0, -head))
    )


def make_bushing(
    bore: float = 8.0,
    outer: float = 14.0,
    length: float = 20.0,
    flange: float = 22.0,
    segments: int = SEGMENT_COUNT,
) -> Model:
    """Return a sleeve along z with a 3 mm thick flange; `bore`, `outer` and `flange` are diameters."""
    body = make_rod(outer, length, segments) + make_rod(flange, 3.0, segments)
    return convert_to_model(drill_holes(body, [(0, 0, bore)], segments))


def make_plate(
    size: tuple[float, float, float] = (60.0, 40.0, 5.0),
    holes: Sequence[Hole] = PLATE_HOLES,
    segments: int = SEGMENT_COUNT,
) -> Model:
    """Return a rectangular plate of `size`, with through `holes` along z."""
    return convert_to_model(drill_holes(Manifold.cube(size), holes, segments))


def make_bracket(
    length: float = 60.0,
    base_holes: Sequence[Hole] = BRACKET_BASE_HOLES,
    wall_holes: Sequence[Hole] = BRACKET_WALL_HOLES,
    segments: int = SEGMENT_COUNT,
) -> Model:
    """Return an angle bracket that differs from its mirror image only by its holes."""
    return convert_to_model(make_bracket_solid(length, base_holes, wall_holes, segments))


def make_dented_bracket(depth: float = 0.5, position: tuple[float, float] = (22.0, 22.0)) -> Model:
    """Return the bracket with the imprint of a 30 mm ball, `depth` deep, in the top of its base."""
    return convert_to_model(
        make_bracket_solid()
        - Manifold.sphere(15.0, 96).translate((*position, BRACKET_THICKNESS + 15 - depth))
    )


def make_bracket_solid(
    length: float = 60.0,
    base_holes: Sequence[Hole] = BRACKET_BASE_HOLES,
    wall_holes: Sequence[Hole] = BRACKET_WALL_HOLES,
    segments: int = SEGMENT_COUNT,
) -> Manifold:
    """Return a base 40 wide and 6 thick with a wall 30 high at x = 0. `wall_holes` are given by (y, z)."""
    base = drill_holes(Manifold.cube((length, 40, BRACKET_THICKNESS)), base_holes, segments)
    wall = drill_holes(Manifold.cube((40, 30, BRACKET_THICKNESS)), wall_holes, segments)
    return base + wall.transform([[0, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 0]])


def convert_to_model(solid: Manifold) -> Model:
    """Return the triangle mesh of `solid`, without analytic faces."""
    mesh = solid.to_mesh64()
    return Model(np.array(mesh.vert_properties[:, :3], float), np.array(mesh.tri_verts, np.int32))


def mirror_model(model: Model) -> Model:
    """Return the mesh of `model` reflected in the plane x = 0."""
    return Model(model.vertices * (-1, 1, 1), np.ascontiguousarray(model.triangles[:, ::-1]))


def make_rod(diameter: float, length: float, segments: int = SEGMENT_COUNT) -> Manifold:
    """Return a cylinder from the origin along +z."""
    return Manifold.cylinder(length, diameter / 2, diameter / 2, segments)


def make_hexagonal_prism(across_flats: float, length: float) -> Manifold:
    """Return a hexagonal prism from the origin along +z."""
    return make_rod(across_flats / np.cos(np.pi / 6), length, segments=6)


def drill_holes(solid: Manifold, holes: Sequence[Hole], segments: int = SEGMENT_COUNT) -> Manifold:
    """Return `solid` with through `holes` along z."""
    bottom, top = solid.bounding_box()[2::3]
    for x, y, diameter in holes:
        solid -= make_rod(diameter, top - bottom + 2, segments).translate((x, y, bottom - 1))
    return solid


def revolve_profile(profile: Sequence[tuple[float, float]], segments: int = SEGMENT_COUNT) -> Manifold:
    """Return the solid of revolution about z of `profile`, anticlockwise (radius, height) points."""
    return CrossSection([list(profile)]).revolve(segments)
