"""Tests of teaching from photos, of the region and the empty bench, and of the object that a mark is on."""

import numpy as np
import pytest
from playwright.sync_api import expect

import partsight
from partsight.demo.demo_parts import make_bracket, make_plate, make_washer
from partsight.files.images.png_writer import encode_png
from partsight.geometry.scan_simulator import simulate_scan
from partsight.identification.identity import Identity
from partsight.jobs.catalogue import get_services
from partsight.jobs.identification import _find_host_shape
from partsight.jobs.parts.indexing import DERIVED_VERSION
from tests.generators.photos import render_empty_bench, render_part_photo
from tests.web.conftest import run_test_station

GREY, SIZE_PX = (0.4, 0.4, 0.42), (400, 300)
OPTIONS = {"colour": (0.7, 0.25, 0.05), "bench": GREY, "size": SIZE_PX, "fill": 0.7}


def render_photo(model, seed, pose=0):
    return render_part_photo([model], seed, pose=pose, **OPTIONS)


@pytest.fixture(scope="module")
def plate_photo():
    return render_photo(make_plate(), 1)


@pytest.fixture(scope="module")
def catalogue(tmp_path_factory, plate_photo):
    with partsight.Catalogue(tmp_path_factory.mktemp("taught") / "parts.db") as catalogue:
        catalogue.teach("plate", plate_photo.rgb, mm_per_pixel=plate_photo.mm_per_pixel)
        catalogue.teach("bracket", *(render_photo(make_bracket(), 2, pose).rgb for pose in (0, 1)))
        yield catalogue


@pytest.mark.parametrize(
    ("name", "model", "pose"), [("plate", make_plate(), 0), ("bracket", make_bracket(), 1)]
)
def test_taught_part_is_identified_in_another_photo(catalogue, name, model, pose):
    photo = render_photo(model, 3, pose)
    assert [item.part for item in catalogue.identify(photo.rgb, mm_per_pixel=photo.mm_per_pixel)] == [name]


def test_other_shape_or_size_is_not_the_taught_part(catalogue, plate_photo):
    assert [item.status for item in catalogue.identify(render_photo(make_washer(), 4).rgb)] == ["unknown"]
    (larger,) = catalogue.identify(plate_photo.rgb, mm_per_pixel=1.3 * plate_photo.mm_per_pixel)
    assert larger.status == "unknown"


def test_taught_extent_is_the_outline_or_unknown(catalogue):
    assert catalogue.part("plate").extent_mm == pytest.approx((0, 40, 60), rel=0.1)
    assert catalogue.part("bracket").extent_mm == (0, 0, 0)


def test_taught_part_is_not_inspected_or_matched_in_scans(catalogue):
    points = simulate_scan(make_plate(), 1, spacing_mm=1.0).scan.points
    with pytest.raises(partsight.InputError, match="plate was taught from photos"):
        catalogue.inspect(points, part="plate")
    with pytest.raises(partsight.InputError, match="no CAD"):
        catalogue.identify(points)


def test_taught_part_survives_reindexing(catalogue, plate_photo):
    get_services(catalogue).store.set_derived_version([catalogue.part("plate").key], "0.0.0.0")
    with partsight.Catalogue(get_services(catalogue).database.location) as reopened:
        assert [item.part for item in reopened.identify(plate_photo.rgb)] == ["plate"]
        assert reopened.part("plate").derived_version == DERIVED_VERSION


def test_unusable_teaching_photos_are_refused(catalogue, plate_photo):
    rgb = plate_photo.rgb
    photos_by_message = {
        "Photo 2 shows no object": [rgb, render_empty_bench(0, GREY)],
        "several objects": [np.hstack([rgb, rgb[:, ::-1]])],
        "touches the border": [rgb[:, : SIZE_PX[0] // 2 + 30]],
        "at most 16 photos": [rgb] * 17,
        "one scan, or photos only": [rgb, np.zeros((5, 3))],
    }
    for message, photos in photos_by_message.items():
        with pytest.raises(partsight.InputError, match=message):
            catalogue.teach("other", *photos)
    assert catalogue.names == ["bracket", "plate"]


def test_region_limits_the_search_and_keeps_photo_coordinates(catalogue, plate_photo):
    rgb = np.hstack([plate_photo.rgb[:, ::-1], plate_photo.rgb])
    (identity,) = catalogue.identify(rgb, region=(400, 10, 800, 300))
    assert identity.part == "plate"
    assert identity.box == pytest.approx(np.add(plate_photo.boxes[0], (400, 0, 400, 0)), abs=5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"region": "1,2,3"}, "give x0,y0,x1,y1"),
        ({"region": (0.1, 0.1, 0.9, 0.9)}, "in pixels"),
        ({"region": "0 0 500 300"}, "400 x 300 pixels"),
        ({"empty_bench": np.zeros((30, 40, 3), np.uint8)}, "same camera"),
    ],
)
def test_invalid_region_or_empty_bench_is_refused(catalogue, plate_photo, options, message):
    with pytest.raises(partsight.InputError, match=message):
        catalogue.identify(plate_photo.rgb, **options)


def test_commands_teach_and_identify_with_empty_bench(command, plate_photo, tmp_path):
    (tmp_path / "views").mkdir()
    photo, bench = tmp_path / "views/a.png", tmp_path / "bench.png"
    photo.write_bytes(encode_png(plate_photo.rgb))
    bench.write_bytes(encode_png(render_empty_bench(0, GREY, size=SIZE_PX)))
    common = ("--catalogue", tmp_path / "a.db", "--json")
    assert command("teach", "plate", photo.parent, *common).objects[0]["parts"] == ["plate"]
    result = command("identify", photo, "--empty-bench", bench, "--region", "10,10,390,290", *common)
    assert [item["part"] for item in result.objects[0]["objects"]] == ["plate"]


def test_page_teaches_from_photos_and_api_takes_options(chromium_page, plate_photo, tmp_path):
    for name in ("a.png", "b.png"):
        (tmp_path / name).write_bytes(png := encode_png(plate_photo.rgb))
    with run_test_station(tmp_path / "a.db") as client:
        chromium_page.goto(f"{client.base_url}/#catalogue")
        chromium_page.get_by_role("button", name="Teach a part").click()
        chromium_page.get_by_label("The part's name").fill("plate")
        chromium_page.get_by_label("The scan or photos").set_input_files(sorted(tmp_path.glob("*.png")))
        chromium_page.get_by_role("button", name="Teach", exact=True).click()
        expect(chromium_page.get_by_text("Added plate. Taught from 2 photos")).to_be_visible(timeout=120_000)
        objects = [
            client.post("/api/identify", files={"file": ("a.png", png)} | files, data=data).json()["objects"]
            for files, data in (
                ({}, {}),
                ({"empty_bench": ("b.png", png)}, {}),
                ({}, {"region": "0,0,40,40"}),
            )
        ]
    assert [[item["part"] for item in items] for items in objects] == [["plate"], [], []]


def test_mark_belongs_to_the_mask_that_it_lies_on():
    def make_square(low, high):
        return np.array([(low, low), (high, low), (high, high), (low, high)], float)

    ring = Identity(
        "identified",
        "ring",
        "shape",
        box=(0, 0, 100, 100),
        contours=(make_square(0, 100), make_square(20, 80)),
    )
    inner = Identity("unknown", None, "shape", box=(40, 40, 60, 60), contours=(make_square(40, 60),))
    marks = [Identity("unknown", None, "mark", box=(x - 3, 47, x + 3, 53)) for x in (10, 30, 50)]
    assert [_find_host_shape(mark, [ring, inner]) for mark in marks] == [ring, None, inner]


def test_mark_in_the_notch_of_an_occluded_part_is_not_its_own():
    outline = np.array([(0, 0), (100, 0), (100, 40), (40, 40), (40, 100), (0, 100)], float)
    lower = Identity(
        "identified", "plate", "shape", box=(0, 0, 100, 100), outline=outline, visible_fraction=0.7
    )
    assert _find_host_shape(Identity("unknown", None, "mark", box=(50, 50, 60, 60)), [lower]) is None
