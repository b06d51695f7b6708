"""Screenshots of every screen, to review after a change: python -m tests.web.screenshots DEMO_DIR OUT_DIR

The picture in docs/station.md is `desktop-fail.png`, less its bottom row.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from tests.conftest import require_program
from tests.generators.marks import MarkRenderOptions, encode_symbol, render_rack
from tests.web.browser import (
    choose_files,
    click_button,
    drop_files,
    open_screen,
    open_station_page,
    read_named_file,
    write_camera_video,
)
from tests.web.conftest import run_test_station
from tests.web.test_api import post_file

BROWSER_FLAGS = ("--disable-quic", "--disable-background-networking", "--enable-unsafe-swiftshader")
WINDOWS = {
    "desktop": {"viewport": {"width": 1360, "height": 820}},
    "phone": {"viewport": {"width": 390, "height": 844}, "has_touch": True},
    "tablet": {"viewport": {"width": 800, "height": 1180}, "has_touch": True},
}


def visit_screens(page, client, demo):
    """Navigate `page` to each screen in turn, and yield the screen's name."""
    yield "empty"
    page.get_by_role("button", name="Add the demo parts").click()
    page.wait_for_selector("#samples:visible")
    for name, files in {
        "error": [("notes.png", b"words")],
        "photo": [read_named_file(demo / "photo.png")],
        "tray": [read_named_file(demo / "tray.png")],
        "pass": [read_named_file(demo / "sound.ply")],
        "batch": [read_named_file(demo / "sound.ply"), read_named_file(demo / "dented.ply")],
        "fail": [read_named_file(demo / "dented.ply"), read_named_file(demo / "photo.png")],
    }.items():
        drop_files(page, *files)
        page.wait_for_selector(f"#recent button:not(.earlier):has-text('{files[0][0]}')")
        page.wait_for_selector("#banner .progress", state="detached")
        yield name
    page.locator("#recent .earlier.pass").first.click()
    yield "earlier"
    post_file(client, "parts", ("bracket-brass.stl", (demo / "cad/bracket.stl").read_bytes()))
    drop_files(page, read_named_file(demo / "sound.ply"))
    page.wait_for_selector("#banner .incomplete")
    page.get_by_label("Operator's name").fill("Day shift")
    click_button(page, "Reject")
    yield "ambiguous"
    open_screen(page, "Live camera")
    click_button(page, "Start the camera")
    page.wait_for_selector("#counted li")
    yield "live"
    open_screen(page, "Catalogue")
    choose_files(page, "Add CAD", demo / "tray.png")
    misspelt_register = "issued.csv", b"payload,part\nR-1,brackt\n"
    drop_files(page, ("washer.stl", (demo / "cad/plate.stl").read_bytes()), misspelt_register)
    page.wait_for_selector("#register-parts li:has-text('brackt')")
    yield "catalogue"
    click_button(page, "Replace")
    page.wait_for_selector("#upload-log li:has-text('revision 2')")
    page.locator("#parts .tile[value=washer]").click()
    page.wait_for_selector("#detail-dialog canvas")
    yield "part"
    page.keyboard.press("Escape")
    open_screen(page, "History")
    yield "history"
    for name, file_name in (("entry", "dented"), ("photo-entry", "tray")):
        page.locator("#entries tr", has_text=file_name).first.click()
        page.wait_for_selector("#detail-dialog :is(canvas, .overlay)")
        yield name
        page.keyboard.press("Escape")


def create_fake_camera(directory):
    """Write a video of six marks to `directory`, and return the flags that make it Chromium's camera."""
    symbols = [
        encode_symbol(f"[)>\x1e06\x1dP{part}\x1dSW{n:04}\x1e\x04")
        for n, part in enumerate(["washer"] * 5 + ["gasket"])
    ]
    frame = render_rack(symbols, 3, MarkRenderOptions(), np.random.default_rng(0))
    return write_camera_video(directory / "rack.mjpeg", [frame])


def main(demo, output_directory, *windows):
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        directory = Path(name)
        options = [*BROWSER_FLAGS, *create_fake_camera(directory)]
        browser = playwright.chromium.launch(executable_path=require_program("chromium"), args=options)
        for window in windows or WINDOWS:
            with (
                run_test_station(directory / f"{window}.db") as client,
                open_station_page(browser.new_page(**WINDOWS[window]), client) as page,
            ):
                for screen in visit_screens(page, client, Path(demo)):
                    page.wait_for_timeout(1200)
                    page.screenshot(path=Path(output_directory, f"{window}-{screen}.png"))
            page.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
