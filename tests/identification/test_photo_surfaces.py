"""Tests of photo identification for touching parts, and on textured and stained surfaces."""

import numpy as np
import pytest

from partsight.identification.photos.index import PhotoIndex
from partsight.identification.photos.records import build_photo_records
from partsight.imaging.surface_texture import flatten_surface
from tests.generators import parts
from tests.generators.catalogue_view import InMemoryCatalogueView
from tests.generators.photos import render_empty_bench, render_part_photo
from tests.generators.textures import create_texture

RED, GREY = (0.6, 0.06, 0.05), (0.4, 0.4, 0.42)
SIZE_PX = (400, 300)
OPTIONS = {"colour": RED, "bench": GREY, "pose": 0, "size": SIZE_PX}


def make_strip(hole_count, row_count=1):
    """Return a plate with holes on an 8 mm grid, so that two short strips look like a long one."""
    holes = [(4 + 8 * column, 4 + 8 * row, 4) for column in range(hole_count) for row in range(row_count)]
    return parts.make_plate((8 * hole_count, 8 * row_count, 3), holes)


@pytest.fixture(scope="module")
def models():
    return {
        "1x4": make_strip(4),
        "1x8": make_strip(8),
        "2x8": make_strip(8, 2),
        "washer": parts.make_washer(),
        "nut": parts.make_nut(),
    }


@pytest.fixture(scope="module")
def index(models):
    return PhotoIndex(InMemoryCatalogueView(models, build_photo_records))


def identify_parts(index, photo, **options):
    identities = index.identify(photo.rgb, mm_per_pixel=photo.mm_per_pixel, **options)
    return sorted(identity.part or identity.status for identity in identities)


@pytest.mark.parametrize("seed", range(3))
def test_flush_pair_is_two_parts_not_one_long_part(index, models, seed):
    photo = render_part_photo([models["1x4"]] * 2, seed, contact="flush", fill=0.9, **OPTIONS)
    identities = index.identify(photo.rgb, mm_per_pixel=photo.mm_per_pixel)
    assert [identity.candidates[0].part for identity in identities] == ["1x4", "1x4"]
    assert all(identity.candidates[0].probability > 0.7 for identity in identities)


def test_long_part_is_not_divided(index, models):
    assert identify_parts(index, render_part_photo([models["1x8"]], 1, fill=0.9, **OPTIONS)) == ["1x8"]


def test_chain_of_different_parts_is_separated(index, models):
    names = ["1x4", "nut", "washer"]
    photo = render_part_photo([models[name] for name in names], 2, contact="point", fill=0.9, **OPTIONS)
    assert identify_parts(index, photo) == names


@pytest.mark.parametrize("scale_factor", [1.0, 1.0001])
def test_shorter_object_is_not_identified_as_foreshortened_part(index, scale_factor):
    strip = make_strip(8, 2)
    squeezed = type(strip)(strip.vertices * (0.75, 1, 1), strip.triangles)
    photo = render_part_photo([squeezed], 3, fill=0.8, **OPTIONS)
    (identity,) = index.identify(photo.rgb, mm_per_pixel=photo.mm_per_pixel * scale_factor)
    assert identity.part is None


@pytest.mark.parametrize("kind", ["ribs", "weave", "speckle"])
def test_parts_are_identified_on_textured_surface(index, models, kind):
    texture = create_texture(kind, SIZE_PX, 1)
    photo = render_part_photo([models["1x4"], models["washer"]], 4, texture=texture, fill=1.1, **OPTIONS)
    assert identify_parts(index, photo) == ["1x4", "washer"]


@pytest.mark.parametrize("kind", ["ribs", "grain", "stains"])
def test_empty_surface_has_no_objects(index, kind):
    assert index.identify(render_empty_bench(0, GREY, create_texture(kind, SIZE_PX, 2), SIZE_PX)) == []


def test_empty_bench_photo_removes_fixture(index, models):
    texture = create_texture("stains", SIZE_PX, 3)
    texture[20:70, 20:40] = texture[20:35, 20:110] = 0.05
    photo = render_part_photo([models["washer"]], 5, texture=texture, **OPTIONS)
    assert identify_parts(index, photo) == ["unknown", "washer"]
    empty_bench = render_empty_bench(6, GREY, texture, SIZE_PX)
    assert identify_parts(index, photo, empty_bench=empty_bench) == ["washer"]


def test_hard_shadow_is_not_part_of_the_object(index, models):
    options = OPTIONS | {"colour": (0.55,) * 3, "hard_light": True}
    assert identify_parts(index, render_part_photo([models["nut"]], 7, **options)) == ["nut"]


def test_regular_grid_of_parts_is_not_texture():
    rgb = np.random.default_rng(0).normal(200, 2, (360, 480, 3)).astype(np.uint8)
    rows, columns = np.indices(rgb.shape[:2]) % 40 - 20
    rgb[np.hypot(rows, columns) < 15] = 110
    assert flatten_surface(rgb) is rgb
