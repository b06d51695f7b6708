"""Synthetic parts that each exercise one rule of the decomposition."""

from itertools import product

import numpy as np
from manifold3d import CrossSection, Manifold

from partsight.geometry.model import Model
from partsight.geometry.pose import build_frame_along
from tests.generators.parts import (
    PLATE_HOLES,
    convert_to_model,
    drill_holes,
    make_hexagonal_prism,
    make_rod,
    revolve_profile,
)


def make_rounded_rectangle(width, depth, radius, segments=48):
    corner = CrossSection.circle(radius, segments)
    centres = product((radius, width - radius), (radius, depth - radius))
    return CrossSection.batch_hull([corner.translate(centre) for centre in centres])


def make_filleted_plate():
    """Return a drilled plate with every edge filleted."""
    ball = Manifold.sphere(2.0, 24)
    return drill_holes(
        Manifold.batch_hull([ball.translate(centre) for centre in product((2, 58), (2, 38), (2, 8))]),
        PLATE_HOLES,
    )


def make_chamfered_plate():
    """Return a drilled plate with every edge and hole opening chamfered."""
    tip = Manifold.sphere(1.5, 4)
    solid = Manifold.batch_hull(
        [tip.translate(centre) for centre in product((1.5, 58.5), (1.5, 38.5), (1.5, 6.5))]
    )
    for x, y, _ in PLATE_HOLES:
        solid -= revolve_profile([(0, -1), (2.5, -1), (2.5, 7.5), (4, 9), (0, 9)]).translate((x, y, 0))
    return solid


def make_lettered_plate(height_mm):
    """Return a drilled plate with the text HOLI, raised by `height_mm` or engraved if that is negative."""

    def make_stroke(x, y, width, height):
        return CrossSection.square((width, height)).translate((x, y))

    ring = (CrossSection.circle(3, 32) - CrossSection.circle(2, 32)).translate((27, 20))
    word = make_stroke(17, 17, 1, 6) + make_stroke(17, 19.5, 4, 1) + make_stroke(21, 17, 1, 6) + ring
    word += make_stroke(32, 17, 1, 6) + make_stroke(32, 17, 4, 1) + make_stroke(38, 17, 1, 6)
    letters = word.extrude(2 * abs(height_mm)).translate((0, 0, 5 - abs(height_mm)))
    solid = drill_holes(Manifold.cube((60, 40, 5)), PLATE_HOLES)
    return solid + letters if height_mm > 0 else solid - letters


def make_threaded_rod(diameter, pitch, length, steps=32):
    """Return a rod with a trapezoidal helical thread."""
    angles = np.arange(steps) * 2 * np.pi / steps
    depths = np.clip(1.5 * np.abs(angles / np.pi - 1) - 0.25, 0, 1)
    radii = diameter / 2 - 0.6 * pitch * depths
    section = CrossSection([np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])])
    return section.extrude(length, round(steps * length / pitch) - 1, 360 * length / pitch)


def make_threaded_bolt():
    return make_threaded_rod(8, 1.25, 20) + make_hexagonal_prism(13, 5.3).translate((0, 0, -5.3))


def make_grooved_bolt():
    """Return a bolt whose thread is modelled as annular grooves."""
    teeth = [(4 - 0.7 * (step % 2), 10 + 0.625 * step) for step in range(33)]
    return revolve_profile([(0, 0), (4, 0), *teeth, (0, 30)]) + make_hexagonal_prism(13, 5.3).translate(
        (0, 0, -5.3)
    )


def make_threaded_nut():
    return make_hexagonal_prism(13, 6.5) - make_threaded_rod(8, 1.25, 10).translate((0, 0, -1))


def make_tapped_plate():
    solid = Manifold.cube((60, 40, 8))
    for x, y, _ in PLATE_HOLES:
        solid -= make_threaded_rod(6, 1, 10, 24).translate((x, y, -1))
    return solid


def make_gear(teeth=16):
    angles = (np.arange(teeth)[:, None] + (0, 0.3, 0.45, 0.75)).ravel() * 2 * np.pi / teeth
    radii = np.tile((13, 13, 16, 16), teeth)
    outline = CrossSection([np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])])
    return drill_holes(outline.extrude(8), [(0, 0, 6)])


def sweep_circle(path, radius, segments=24):
    """Return a round bar of `radius` along the (n, 3) `path`."""
    tangents = np.gradient(path, axis=0)
    normal, rings = build_frame_along(tangents[0] / np.linalg.norm(tangents[0]))[0], []
    angles = np.arange(segments)[:, None] * 2 * np.pi / segments
    for point, tangent in zip(path, tangents / np.linalg.norm(tangents, axis=1, keepdims=True), strict=True):
        normal = normal - tangent * (normal @ tangent)
        normal /= np.linalg.norm(normal)
        rings.append(point + radius * (np.cos(angles) * normal + np.sin(angles) * np.cross(tangent, normal)))
    vertex_indices = np.arange(len(path) * segments).reshape(-1, segments)
    next_indices, cap_centres = np.roll(vertex_indices, -1, axis=1), np.full(segments, vertex_indices.size)
    sides = [
        (vertex_indices[:-1], next_indices[:-1], next_indices[1:]),
        (vertex_indices[:-1], next_indices[1:], vertex_indices[1:]),
    ]
    caps = [
        (cap_centres, next_indices[0], vertex_indices[0]),
        (cap_centres + 1, vertex_indices[-1], next_indices[-1]),
    ]
    triangles = np.vstack([np.stack(corners, axis=-1).reshape(-1, 3) for corners in sides + caps])
    return Model(np.vstack([*rings, path[0], path[-1]]), triangles.astype(np.int32))


def make_spring():
    angles = np.linspace(0, 8 * np.pi, 130)
    return sweep_circle(np.column_stack([8 * np.cos(angles), 8 * np.sin(angles), angles]), 1.0, 16)


def make_wavy_rod():
    along = np.linspace(0, 80, 60)
    return sweep_circle(np.column_stack([along, 9 * np.sin(along / 12), along**2 / 400]), 3.0)


def make_pipe_with_legs():
    section = CrossSection.circle(5, 32) - CrossSection.circle(4, 32)
    leg = section.extrude(40)
    bend = section.translate((15, 0)).revolve(12, 90)
    return bend + leg.rotate((90, 0, 0)).translate((15, 0, 0)) + leg.rotate((0, -90, 0)).translate((0, 15, 0))


def rotate_z_to_x(solid):
    """Rotate `solid` so that its z axis lies along x."""
    return solid.rotate((0, 90, 0))


def make_socket_screw():
    head = revolve_profile([(0, 0), (3, 0), (3, 20), (5, 20), (5, 25.5), (4.5, 26), (0, 26)])
    return head - make_hexagonal_prism(5, 5).translate((0, 0, 22.5))


def make_bent_angle():
    """Return a sheet-metal angle whose bend is too small to be a geon."""
    outline = make_rounded_rectangle(80, 80, 4) - make_rounded_rectangle(76, 76, 2).translate((2, 2))
    return (outline ^ CrossSection.square((40, 30))).extrude(25)


SHAPES = {
    "filleted plate": make_filleted_plate,
    "chamfered plate": make_chamfered_plate,
    "round-cornered plate": lambda: drill_holes(make_rounded_rectangle(60, 40, 6).extrude(4), PLATE_HOLES),
    "engraved plate": lambda: make_lettered_plate(-0.6),
    "embossed plate": lambda: make_lettered_plate(0.6),
    "deeply engraved plate": lambda: make_lettered_plate(-2.0),
    "tapped plate": make_tapped_plate,
    "threaded bolt": make_threaded_bolt,
    "threaded nut": make_threaded_nut,
    "grooved bolt": make_grooved_bolt,
    "slotted screw": lambda: (
        make_rod(5, 20) + (make_rod(9, 4) - Manifold.cube((20, 1.4, 4), True)).translate((0, 0, -4))
    ),
    "rounded washer": lambda: (make_rounded_rectangle(10, 4, 1.2).translate((5, 0))).revolve(48),
    "bullnose washer": lambda: (make_rounded_rectangle(10, 4.001, 2).translate((5, 0))).revolve(48),
    "gear": make_gear,
    "socket screw": make_socket_screw,
    "chamfered nut": lambda: drill_holes(
        make_hexagonal_prism(13, 6.5)
        ^ revolve_profile([(0, 0), (6.3, 0), (8, 1), (8, 5.5), (6.3, 6.5), (0, 6.5)], 36),
        [(0, 0, 8)],
    ),
    "shim": lambda: drill_holes(make_rod(30, 0.1), [(0, 0, 20)]),
    "thin tube": lambda: drill_holes(make_rod(20, 60), [(0, 0, 19.6)]),
    "cone": lambda: revolve_profile([(0, 0), (10, 0), (0, 25)]),
    "flat cone": lambda: revolve_profile([(0, 0), (15, 0), (0, 6)]),
    "frustum": lambda: revolve_profile([(0, 0), (10, 0), (6, 10), (0, 10)]),
    "pyramid": lambda: CrossSection.square((20, 20), True).extrude(25, scale_top=(0.2, 0.2)),
    "ball": lambda: Manifold.sphere(10, 48),
    "barrel": lambda: revolve_profile(
        [(0, -15), *((10 - z * z / 50, z) for z in range(-15, 16)), (0, 15)], 48
    ),
    "wedge": lambda: CrossSection([[(0, 0), (30, 0), (0, 12)]]).extrude(20),
    "oval bar": lambda: CrossSection.circle(1, 48).scale((10, 5)).extrude(50),
    "link": lambda: drill_holes(
        Manifold.batch_hull([make_rod(12, 4), make_rod(12, 4).translate((40, 0, 0))]), [(0, 0, 5), (40, 0, 5)]
    ),
    "ring": lambda: CrossSection.circle(2, 24).translate((15, 0)).revolve(48),
    "bent strip": lambda: CrossSection.square((3, 12)).translate((25, 0)).revolve(32, 120),
    "spring": make_spring,
    "wavy rod": make_wavy_rod,
    "pipe with legs": make_pipe_with_legs,
    "slotted plate": lambda: (
        Manifold.cube((60, 30, 4), True)
        - Manifold.batch_hull([make_rod(6, 9).translate((x, 0, -4)) for x in (-15, 15)])
    ),
    "oval hole": lambda: (
        Manifold.cube((60, 30, 6), True)
        - CrossSection.circle(1, 48).scale((12, 6)).extrude(9).translate((0, 0, -4))
    ),
    "pocket": lambda: (
        Manifold.cube((50, 30, 12)) - make_rounded_rectangle(30, 16, 3).extrude(9).translate((10, 7, 5))
    ),
    "nut seat": lambda: (
        drill_holes(Manifold.cube((140, 80, 6), True), [(0, 0, 3.2)])
        - make_hexagonal_prism(5.5, 5).translate((0, 0, 1.8))
    ),
    "vee block": lambda: (
        Manifold.cube((40, 40, 30), True)
        - Manifold.cube((50, 14, 14), True).rotate((45, 0, 0)).translate((0, 0, 15))
    ),
    "keyway": lambda: make_rod(20, 60) - Manifold.cube((6, 6, 70)).translate((-3, 6.5, -1)),
    "counterbore": lambda: drill_holes(Manifold.cube((40, 30, 12), True), [(0, 0, 6.6)]) - make_rod(11, 9),
    "countersink": lambda: (
        Manifold.cube((40, 30, 8), True) - revolve_profile([(0, -5), (2.5, -5), (2.5, 1), (6.5, 5), (0, 5)])
    ),
    "blind hole": lambda: (
        Manifold.cube((40, 30, 20), True) - revolve_profile([(0, -6.8), (3, -5), (3, 11), (0, 11)])
    ),
    "cross-drilled tube": lambda: (
        drill_holes(make_rod(20, 50), [(0, 0, 12)]) - rotate_z_to_x(make_rod(4, 30)).translate((-15, 0, 20))
    ),
    "cross": lambda: make_rod(12, 60) + rotate_z_to_x(make_rod(8, 50)).translate((-25, 0, 30)),
    "tee": lambda: make_rod(12, 60) + rotate_z_to_x(make_rod(8, 30)).translate((0, 0, 30)),
    "crank": lambda: make_rod(30, 8) + make_rod(6, 20).translate((9, 0, 0)),
    "channel": lambda: Manifold.cube((60, 30, 20)) - Manifold.cube((62, 24, 20)).translate((-1, 3, 3)),
    "ribbed plate": lambda: Manifold.cube((60, 40, 5)) + Manifold.cube((5, 40, 15)).translate((28, 0, 0)),
    "angle with bend": make_bent_angle,
    "square boss": lambda: (
        Manifold.cube((60, 40, 6), True) + Manifold.cube((14, 14, 30)).translate((-7, -7, 0))
    ),
    "hollow ball": lambda: Manifold.sphere(10, 48) - Manifold.sphere(8, 48),
}


def make_shape(name):
    solid = SHAPES[name]()
    return solid if isinstance(solid, Model) else convert_to_model(solid)
