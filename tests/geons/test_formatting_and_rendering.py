import math

import numpy as np
import pytest

from partsight.geons.decomposition.pipeline import decompose_model
from partsight.geons.formatting import format_decomposition, format_geon, format_geon_name
from partsight.geons.geon import GEON_COUNT, Geon
from partsight.geons.rendering import build_geon_mesh, make_geon_colours, render_geons
from tests.generators import parts


def test_formatted_decomposition_lists_geons_and_connections():
    assert format_decomposition(decompose_model(parts.make_bolt())) == [
        "0: cylinder (geon 11), diameter 8 mm, length 30 mm",
        "1: hexagonal prism (geon 5), 13 mm across flats, length 5.2 mm",
        "0 is colinear with 1",
    ]
    plate = decompose_model(parts.make_plate())
    assert format_decomposition(plate)[0] == "0: plate (geon 5), 60 x 40 mm, thickness 5 mm"
    assert format_decomposition(plate)[-2:] == [
        "4: round hole (geon 47), diameter 5 mm, depth 5 mm",
        "0 includes 1, 2, 3, 4",
    ]
    assert list(map(format_geon_name, decompose_model(parts.make_bent_tube()).geons)) == [
        "bent round bar",
        "bent round hole",
    ]


def test_geon_names_are_unique_and_unknown_sizes_are_omitted():
    assert len({format_geon_name(Geon(number)) for number in range(1, GEON_COUNT + 1)}) == GEON_COUNT
    assert format_geon(Geon(47)) == "round hole (geon 47)"
    assert format_geon(Geon(47, (math.nan, 6.0, 6.0))) == "round hole (geon 47), diameter 6 mm"


def test_geon_mesh_splits_a_face_shared_by_two_solids():
    bracket = parts.make_bracket()
    mesh, geon_indices = build_geon_mesh(bracket)
    assert mesh.areas.sum() == pytest.approx(bracket.areas.sum())
    heights, side = mesh.corners[:, :, 2].mean(axis=1), mesh.normals[:, 1] < -0.9999
    side &= mesh.corners[:, 0, 1] == 0
    assert set(geon_indices[side & (heights < 5)]) == {0}
    assert set(geon_indices[side & (heights > 7)]) == {1}
    walls = np.bincount(geon_indices, mesh.areas)[2:]
    assert walls == pytest.approx(np.pi * 6 * np.array([10, 8, 6, 4]), rel=0.01)


def test_rendered_views_contain_each_geon_colour():
    views = render_geons(parts.make_bushing(), 160)[:160].reshape(-1, 3).astype(float)
    hues = views / views.sum(axis=1, keepdims=True)
    for colour in make_geon_colours(3).astype(float):
        assert np.sum(np.abs(hues - colour / colour.sum()).max(axis=1) < 0.01) > 100
