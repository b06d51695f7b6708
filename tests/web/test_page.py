"""The operator's page, in Chromium. Tests of the page's state alone stub the inspection route."""

import re
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect

from partsight.geometry.model import Model
from partsight.line.publishers import create_publishers
from partsight.reports.viewer_scene import build_model_scene
from tests.conftest import require_program
from tests.generators.line import (
    FRAME_SHAPE,
    encode_frame,
    make_blank_frame,
    make_marked_frame,
    run_webhook_server,
)
from tests.generators.marks import encode_symbol
from tests.web.browser import (
    InspectionStub,
    choose_files,
    click_button,
    download_file,
    drop_files,
    find_hue_bins,
    open_screen,
    open_station_page,
    read_named_file,
    write_camera_video,
)
from tests.web.test_api import MARK_UPLOAD, post_file
from tests.web.test_security_middleware import TOKEN

MARKUP = "<img src=x onerror=document.title=1>"
WORN_PAYLOAD = "PUMP-HOUSING-7731-QXZ-0042"
LONG_SERIAL = "SN" + "0123456789" * 5
GREEN_BANNER = "#banner .banner.pass"


def make_worn_frame():
    """Return a frame whose mark of `WORN_PAYLOAD` has more damage than its error correction repairs."""
    modules = np.where(encode_symbol(WORN_PAYLOAD), 30, 220).astype(np.uint8)
    modules[2:-2, 2:-2][np.random.default_rng(0).random(modules[2:-2, 2:-2].shape) < 0.35] = 220
    symbol, frame = np.kron(modules, np.ones((10, 10), np.uint8)), np.full(FRAME_SHAPE, 220, np.uint8)
    frame[120:, 200:][: len(symbol), : len(symbol)] = symbol
    return frame


def make_mark_upload(payload, name="mark.png"):
    return name, encode_frame(make_marked_frame(payload))


@pytest.fixture(scope="module")
def chromium(launch_chromium, tmp_path_factory):
    """Return a browser whose fake camera cycles through two marks and a worn one."""
    frames = [make_marked_frame("A-1"), make_marked_frame("A-1", 1), make_blank_frame()]
    frames += [make_marked_frame("B-2")] * 2 + [make_worn_frame()] * 2
    video = tmp_path_factory.mktemp("camera") / "belt.mjpeg"
    return launch_chromium(*write_camera_video(video, np.repeat(frames, 4, axis=0)))


@pytest.fixture(scope="module")
def browser_context(chromium):
    """Return the context that the tests share, since each new one starts several processes."""
    return chromium.new_context(ignore_https_errors=True)


@pytest.fixture
def chromium_page(browser_context):
    browser_context.clear_cookies()
    with browser_context.new_page() as page:
        yield page


@pytest.fixture
def page(chromium_page, demo_client):
    """Yield the Check screen of the station that this module's tests share."""
    with open_station_page(chromium_page, demo_client) as page:
        yield page


@pytest.fixture
def stub(chromium_page):
    """Return the stub of the inspection route. Request it before `page`."""
    return InspectionStub(chromium_page)


@pytest.fixture
def headline(chromium_page):
    return chromium_page.locator("#banner h1")


def test_empty_catalogue_offers_demo_and_identifies_photo(chromium_page, serve, headline):
    with open_station_page(chromium_page, serve()) as page:
        click_button(page, "Add the demo parts")
        click_button(page, "Marked part")
        expect(headline).to_have_text("bracket")
        expect(page.locator("#demo-offer")).to_be_hidden()
        expect(page.locator("#viewport .mark text")).to_have_text("B00042")
        expect(page.locator("#result .fields")).to_contain_text("Part number09520123456788")
        expect(page.locator("#result header img")).to_have_js_property("naturalWidth", 320)


def test_failed_scan_keeps_its_evidence_in_history(page, headline, demo_original, demo_client):
    scan = read_named_file(demo_original / "dented.ply")
    drop_files(page, scan, read_named_file(demo_original / "photo.png"))
    expect(headline).to_have_text("FAIL")
    expect(page.locator("#banner")).to_contain_text("B00042")
    assert len(find_hue_bins(page.locator("#viewport canvas"))) >= 2
    expect(page.locator(".features tbody tr").first).to_contain_text("fail")
    report_name, report = download_file(page, "Save the report")
    assert "B00042" in report_name and b"B00042" in report

    open_screen(page, "History")
    page.locator("#entries tr", has_text="dented.ply").first.press("Enter")
    dialog = page.locator("#detail-dialog")
    assert len(find_hue_bins(dialog.locator("canvas"))) >= 2
    assert download_file(page, "dented.ply") == scan
    click_button(dialog, "Photo")
    expect(dialog.locator(".overlay text").first).to_have_text("bracket")
    expect(dialog.locator(".timeline li").last).to_contain_text("Inspection fail")
    click_button(dialog, "Inspect again")
    expect(page.locator("#recent .earlier")).to_have_count(1)
    expect(headline).to_have_text("FAIL")
    repeat, original = demo_client.state.catalogue.history.entries(limit=2)
    assert (repeat.repeat_of, repeat.serial) == (original.id, "B00042")


def test_batch_shows_failure_among_eleven_scans(stub, page, headline):
    drop_files(page, "bad.ply", *(f"good-{index}.ply" for index in range(10)))
    stub.respond("fail", serial="S-1")
    for _ in range(10):
        stub.respond("pass")
        assert page.locator(GREEN_BANNER).count() == 0
    expect(page.get_by_role("button", name="Cancel")).to_be_hidden()
    expect(page.locator(".banner")).to_have_text("FAILFailed1Passed101 of 11 failed: S-1")
    expect(page.locator(".caption")).to_contain_text("bad.ply")
    page.locator("#recent button", has_text="good-9.ply").click()
    expect(page.locator(".caption")).to_contain_text("good-9.ply")
    expect(headline).to_have_text("FAIL")


@pytest.mark.parametrize(("first_verdict", "expected"), [("incomplete", "INCOMPLETE"), ("pass", "PASS")])
def test_file_dropped_during_job_joins_its_batch(stub, page, headline, first_verdict, expected):
    drop_files(page, "first.ply")
    stub.wait_for_request()
    drop_files(page, "second.ply")
    stub.respond(first_verdict)
    stub.respond("pass")
    expect(headline).to_have_text(expected)
    assert page.locator(GREEN_BANNER).count() == (expected == "PASS")


def test_failure_that_was_never_displayed_joins_next_batch(stub, page, headline):
    drop_files(page, "bad.ply")
    open_screen(page, "History")
    expect(page.locator("#history")).to_be_visible()
    stub.respond("fail")
    expect(headline).to_have_text("FAIL")
    drop_files(page, "good.ply")
    stub.respond("pass")
    expect(page.locator(".banner")).to_contain_text("1 of 2 failed: bad.ply")


def test_photos_pair_with_scans_only_by_unique_stem(stub, page):
    drop_files(page, "A.ply", "b_scan.ply", "c.ply", "c.stl", "d.ply", "b-photo.jpg", "a.png", "c.png")
    photos = [stub.respond("pass").get("photo") for _ in range(5)]
    assert photos == [["a.png"], ["b-photo.jpg"], None, None, None]
    expect(page.locator(".banner")).to_have_text("INCOMPLETENo result1Passed5")


def test_earlier_pass_is_labelled_and_running_job_stays_visible(stub, page, headline):
    drop_files(page, "good.ply")
    stub.respond("pass")
    expect(page.locator(GREEN_BANNER)).to_be_visible()
    drop_files(page, "bad.ply")
    page.locator("#recent .earlier").click()
    expect(headline).to_have_text(["Inspecting…", "Earlier: PASS"])
    assert page.locator(GREEN_BANNER).count() == 0
    stub.respond("fail")
    expect(headline).to_have_text(["FAIL"])
    page.locator("#recent .earlier").click()
    expect(headline).to_have_text(["Earlier: PASS"])
    assert page.locator(GREEN_BANNER).count() == 0


def test_merged_scans_are_one_request_and_causes_keep_their_order(stub, page):
    page.get_by_label("Scans").select_option("merge")
    drop_files(page, "top.ply", "bottom.ply", "part.png")
    causes = [{"description": f"{name} is too large", "features": [name]} for name in ("hole 9", "hole 1")]
    reasons = [*(cause["description"] for cause in causes), "One face was not seen."]
    form = stub.respond("fail", causes=causes, reasons=reasons)
    assert (form["file"], form["merge"], form["photo"]) == (["top.ply", "bottom.ply"], ["true"], ["part.png"])
    expect(page.locator("#result li")).to_have_text(reasons)


def test_queued_job_shows_position_and_can_be_cancelled(stub, page, headline):
    page.route("**/api/queue?*", lambda route: route.fulfill(json={"position": 3}))
    drop_files(page, "first.ply", "second.ply")
    expect(page.locator("#banner")).to_contain_text("first.ply is number 3 in the station's queue")
    with page.expect_event("requestfailed", lambda request: request.url.endswith("/inspect")):
        click_button(page, "Cancel")
    expect(page.locator(".banner")).to_have_text("INCOMPLETECancelled2")
    assert len(page.evaluate("postedForms")) == 1


def test_stalled_connection_shows_warning_and_times_out(stub, page, headline):
    page.route(re.compile("/api/(status|queue)"), lambda _: None)
    with page.expect_request("**/api/queue?*"):
        drop_files(page, "scan.ply")
    expect(page.locator("#state")).to_have_text("No response")
    expect(page.locator("#notices")).to_contain_text("does not respond")
    page.evaluate("() => { const now = Date.now; Date.now = () => now() + 60_000; }")
    expect(headline).to_have_text("No result")


def test_tolerance_accepts_common_notations_and_error_names_control(stub, page):
    tolerance = page.get_by_label("Tolerance")
    for text in ("0.2 mm", "±0.2", "0,2", "+/- .2MM", "200 µm"):
        tolerance.fill(text)
        drop_files(page, "scan.ply")
        assert stub.respond("pass")["tolerance"] == ["0.2"]
        expect(page.locator(GREEN_BANNER)).to_be_visible()
    for text in ("0.2 in", "-0.2", "0", "+0.2/-0.1"):
        tolerance.fill(text)
        drop_files(page, "scan.ply")
        expect(page.locator(".banner")).to_contain_text(f"No result“Tolerance, mm” is “{text}”")


def test_picked_part_carries_serial_to_scan(page, headline, demo_original, demo_client):
    drop_files(page, make_mark_upload("PICK-7"))
    expect(headline).to_have_text("UNKNOWN")
    page.locator("#result input[list]").fill("bracket")
    click_button(page, "Pick")
    expect(headline).to_have_text("bracket")
    choose_files(page, "Inspect a scan of this part", demo_original / "dented.ply")
    expect(headline).to_have_text("FAIL")
    entries = demo_client.state.catalogue.history.entries(serial="PICK-7")
    assert [entry.outcome for entry in entries] == ["fail", "unknown"]


def test_rejected_photo_names_neither_part_nor_serial(stub, page, headline, demo_original):
    drop_files(page, read_named_file(demo_original / "photo.png"))
    page.get_by_text("Not right?").click()
    click_button(page, "Reject")
    expect(headline).to_have_text("REJECTED")
    choose_files(page, "Inspect a scan", demo_original / "sound.ply")
    expect(headline).to_have_text("Which part is this?")
    page.locator("#result .tile[value=bracket]").click()
    form = stub.respond("pass")
    assert (form["part"], form.get("serial"), form.get("photo")) == (["bracket"], None, None)


def test_pass_is_revoked_when_its_photo_is_rejected(stub, page, headline, demo_original):
    drop_files(page, read_named_file(demo_original / "photo.png"))
    choose_files(page, "Inspect a scan of this part", demo_original / "sound.ply")
    stub.respond("pass")
    expect(headline).to_have_text("PASS")
    page.locator("#recent .earlier").click()
    page.get_by_text("Not right?").click()
    click_button(page, "Reject")
    expect(headline).to_have_text("Earlier: REJECTED")
    click_button(page, "Back to the latest")
    expect(headline).to_have_text("INCOMPLETE")


def test_scan_with_photo_of_several_parts_is_measured_after_pick(page, headline, demo_original):
    drop_files(page, *(read_named_file(demo_original / name) for name in ("sound.ply", "tray.png")))
    expect(headline).to_have_text("INCOMPLETE")
    page.locator("#result input[list]").fill("bracket")
    click_button(page, "Pick")
    expect(headline).to_have_text("PASS")


def test_double_click_makes_one_decision_and_one_inspection(chromium_page, serve, demo_original, headline):
    client, bracket = serve(), (demo_original / "cad/bracket.stl").read_bytes()
    for name in ("bracket-steel.stl", "bracket-brass.stl"):
        post_file(client, "parts", (name, bracket))
    with open_station_page(chromium_page, client) as page:
        drop_files(page, read_named_file(demo_original / "sound.ply"))
        expect(headline).to_have_text("INCOMPLETE")
        page.locator(".tile", has_text="bracket-brass").dblclick()
        expect(headline).to_have_text("PASS")
        open_screen(page, "History")
        page.locator("#entries tr", has_text="incomplete").dblclick()
        expect(page.locator("#detail-dialog h1")).to_have_text("NOT MEASURED")
        expect(page.locator("#detail-dialog .tile").first).to_be_hidden()
    measured, undecided = client.state.catalogue.history.entries()
    assert (undecided.part, undecided.operator_part, len(undecided.decisions)) == (None, "bracket-brass", 1)
    assert measured.part == "bracket-brass"


def test_error_message_replaces_previous_result(chromium_page, serve, tmp_path):
    (tmp_path / "notes.png").write_text("words")
    with open_station_page(chromium_page, serve(max_upload_mb=1)) as page:
        drop_files(page, MARK_UPLOAD)
        expect(page.locator("#result")).to_contain_text("A-1")
        choose_files(page, "Choose photos or scans", tmp_path / "notes.png")
        expect(page.locator("#banner")).to_contain_text("notes.png is not")
        expect(page.locator("#result")).to_be_hidden()
        drop_files(page, ("huge.png", bytes(1_000_001)))
        expect(page.locator("#banner")).to_contain_text("huge.png exceeds the limit of 1 MB")
        page.locator("#recent button", has_text="mark.png").click()
        expect(page.locator("#result")).to_contain_text("A-1")


def test_decisions_are_appended_with_operator_and_can_be_withdrawn(page, headline):
    page.get_by_label("Operator's name").fill("Day shift")
    payload = "[)>\x1e06\x1dPbracket\x1d1Pbracket-left\x1dS7719\x1e\x04"
    drop_files(page, make_mark_upload(payload, "Ölwanne.png"))
    expect(headline).to_have_text("AMBIGUOUS")
    click_button(page, "Reject")
    expect(headline).to_have_text("REJECTED")
    page.locator(".tile[value=bracket-left]").click()
    expect(headline).to_have_text("bracket-left")

    open_screen(page, "History")
    page.get_by_label("Search the history").fill("ölwanne")
    expect(page.locator("#entries td:nth-child(3)")).to_have_text(["ambiguous"])
    expect(page.locator("#entries td:last-child")).to_have_text(["picked bracket-left by Day shift"])
    expect(page.locator("#export")).to_have_attribute("href", re.compile("search="))
    _, row = download_file(page, "Export as CSV")[1].splitlines()
    assert b"ambiguous,,,7719,picked,bracket-left" in row
    page.locator("#entries tr").click()
    decisions = page.locator("#detail-dialog .decisions li")
    expect(decisions).to_contain_text(["Day shift: rejected", "Day shift: picked bracket-left"])
    click_button(decisions.last, "Withdraw")
    expect(decisions.last).to_contain_text("withdrawn by Day shift")
    expect(page.locator("#detail-dialog h1")).to_have_text("REJECTED")
    expect(page.locator("#entries td:last-child")).to_contain_text(["rejected"])
    expect(headline).to_have_text("REJECTED")


def test_tray_counts_parts_and_history_outlines_object_and_adds_serial(page, demo_original, demo_client):
    drop_files(page, ("counted-tray.png", (demo_original / "tray.png").read_bytes()))
    expect(page.locator("#banner h1")).to_contain_text("objects")
    entries = demo_client.state.catalogue.history.entries(search="counted-tray")
    parts = sorted(entry.part for entry in entries if entry.part)
    tally = ", ".join(f"{parts.count(part)} \u00d7 {part}" for part in dict.fromkeys(parts))
    expect(page.locator(".banner p")).to_have_text(tally)
    entry = next(entry for entry in entries if entry.part and not entry.serial)
    page.goto(f"{demo_client.base_url}/#history?entry={entry.id}")
    dialog = page.locator("#detail-dialog")
    expect(dialog.locator(".overlay .identified text")).to_have_text([entry.part])
    dialog.get_by_text("Add a serial").click()
    dialog.get_by_label("Serial").fill("LATE-1")
    click_button(dialog, "Add the serial")
    expect(dialog.locator(".banner")).to_contain_text("LATE-1")
    expect(dialog.locator(".timeline li")).to_contain_text(["Identification", "Serial added"])


def test_graded_photo_shows_grade_on_check_and_in_history(page, headline):
    page.locator("#options [name=grade]").select_option("15415")
    drop_files(page, make_mark_upload("GRADE-1", "graded.png"))
    expect(headline).to_have_text("1 mark")
    expect(page.locator("#viewport .mark text")).to_have_text("GRADE-1")
    open_screen(page, "History")
    page.locator("#entries tr", has_text="graded.png").click()
    for section in ("#result", "#detail-dialog"):
        expect(page.locator(section)).to_contain_text("Estimated grade")


def test_history_of_part_excludes_similar_names_and_filters_apply(page, demo_client):
    for part in ("bracket", "bracket-left"):
        post_file(demo_client, "identify", make_mark_upload(f"[)>\x1e06\x1dP{part}\x1dS1\x1e\x04", "own.png"))
    open_screen(page, "Catalogue")
    page.locator("#parts .tile[value=bracket]").click()
    page.get_by_role("link", name="Its history").click()
    page.get_by_label("Search the history").fill("own.png")
    parts = page.locator("#entries td:nth-child(4)")
    expect(parts).to_have_text(["bracket"])
    for label, value in (("From", "2999-01-01"), ("To", "2001-01-01")):
        page.get_by_label(label, exact=True).fill(value)
        expect(parts).to_have_count(0)
        page.get_by_label(label, exact=True).fill("")
        expect(parts).to_have_count(1)
    page.get_by_label("Outcome").select_option("fail")
    expect(page.locator("#no-entries")).to_contain_text("No result matches")


def test_catalogue_keeps_upload_errors_and_restores_removed_part(chromium_page, serve, demo_original):
    with open_station_page(chromium_page, serve(), "catalogue") as page:
        drop_files(page, ("broken.stl", b"words"), read_named_file(demo_original / "cad/plate.stl"))
        drop_files(page, read_named_file(demo_original / "cad/washer.stl"))
        expect(page.locator("#upload-status")).to_have_text("2 of 3 files added")
        expect(page.locator("#upload-log li").first).to_contain_text("not addedbroken.stl")
        page.get_by_label("Search the parts").fill("pla")
        expect(page.locator("#parts .name")).to_have_text(["plate"])
        page.locator("#parts .tile").click()
        expect(page.locator("#detail-dialog .geons button")).to_have_count(5)
        assert len(find_hue_bins(page.locator("#detail-dialog canvas"))) >= 3
        click_button(page, "Remove")
        expect(page.locator("#part-total")).to_contain_text("No part has those words")
        click_button(page, "Removed parts")
        click_button(page, "Restore")
        expect(page.locator("#parts .name")).to_have_text(["plate"])


def test_replacement_needs_confirmation_and_can_be_restored(chromium_page, serve, demo_original):
    client = serve()
    client.state.catalogue.add(demo_original / "cad/washer.stl")
    with open_station_page(chromium_page, client, "catalogue") as page:
        thumbnail = page.locator("#parts img")
        expect(thumbnail).to_have_js_property("naturalWidth", 320)
        original_url = thumbnail.get_attribute("src")
        drop_files(page, read_named_file(demo_original / "cad/washer.stl"))
        expect(page.locator("#upload-log")).to_contain_text("unchanged")
        page.get_by_label("Units of STL").select_option("cm")  # The station alone would accept this change.
        drop_files(page, read_named_file(demo_original / "cad/washer.stl"))
        expect(page.locator(".replacement strong")).to_have_text(
            ["Current: washer, revision 1", "New: washer.stl"]
        )
        for image in page.locator(".replacement img").all():
            expect(image).to_have_js_property("naturalWidth", 320)
        assert client.state.catalogue.part("washer").revision == 1
        click_button(page, "Replace")
        expect(page.locator("#upload-log")).to_contain_text("revision 2")
        expect(page.locator("#parts img[src]")).not_to_have_attribute("src", original_url)
        page.locator("#parts .tile").click()
        click_button(page, "Restore")
        expect(thumbnail).to_have_attribute("src", original_url)
    assert client.state.catalogue.part("washer").revision == 1


def test_register_warns_of_part_without_cad_and_removes_it(page):
    open_screen(page, "Catalogue")
    expect(page.locator("#parts .tile").first).to_be_visible()
    drop_files(page, ("issued.csv", b"payload,part\nR-1,brackt\nR-2,brackt\n"))
    row = page.locator("#register-parts li", has_text="brackt")
    expect(row).to_contain_text(re.compile("no CAD Did you mean bracket.*2 marks"))
    page.get_by_label("A mark's payload").fill("R-2")
    click_button(page, "Look up")
    expect(page.locator("#register-match")).to_have_text("R-2 is registered as brackt, which has no CAD.")
    row.get_by_role("button").click()
    expect(row).to_have_count(0)
    click_button(page, "Look up")
    expect(page.locator("#register-match")).to_have_text("R-2 is not registered.")


def test_live_camera_over_https_counts_each_mark_once_and_names_worn_mark(chromium_page, serve, tmp_path):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out station.pem"
    request += " -subj /CN=station -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([require_program("openssl"), *request.split()], cwd=tmp_path, check=True)
    client = serve(token=TOKEN, certificate_file=tmp_path / "station.pem", key_file=tmp_path / "key.pem")
    (tmp_path / "issued.csv").write_text(f"payload,part\nA-1,valve\n{WORN_PAYLOAD},pump\n")
    client.state.catalogue.register(tmp_path / "issued.csv")
    with open_station_page(chromium_page, client, "live") as page:
        page.get_by_label("Token").fill(TOKEN)
        click_button(page, "Sign in")
        click_button(page, "Start the camera")
        for label in ("A-1", "B-2", "not read", "A-1"):
            page.wait_for_function(
                "label => document.querySelector('#camera-overlay').textContent === label", arg=label
            )
        expect(page.locator("#counted")).to_contain_text(f"{WORN_PAYLOAD} pump, by its worn mark")
        expect(page.locator("#mark-count")).to_have_text("3")
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
        page.reload()
        expect(page.locator("#part-counts")).to_have_text("1 \u00d7 pump, 1 \u00d7 valve")
        click_button(page, "New count")
        expect(page.locator("#mark-count")).to_have_text("0")
    serials = sorted(entry.serial for entry in client.state.catalogue.history.entries())
    assert serials == ["A-1", "B-2", WORN_PAYLOAD]


def test_stalled_camera_clears_overlay_and_warns(page):
    routes = []
    symbol = {"corners": [[0, 0], [9, 0], [9, 9], [0, 9]]}
    page.route("**/camera/look", lambda route: route.fulfill(json={"marks": [], "unread": [symbol]}))
    open_screen(page, "Live camera")
    click_button(page, "Start the camera")
    expect(page.locator("#camera-overlay polygon")).to_have_count(1)
    page.route("**/camera/look", lambda route: routes.append(route))
    expect(page.locator("#camera-error")).to_contain_text("Nothing is being counted")
    assert page.locator("#camera-overlay polygon").count() == 0


def test_payloads_and_names_render_as_text(chromium_page, serve, demo_original, headline):
    client = serve()
    post_file(client, "parts", (f"{MARKUP}.stl", (demo_original / "cad/washer.stl").read_bytes()))
    post_file(client, "register", ("issued.csv", f"payload,part\n{MARKUP},{MARKUP}\n".encode()))
    with open_station_page(chromium_page, client) as page:
        drop_files(page, make_mark_upload(MARKUP, f"{MARKUP}.png"))
        expect(headline).to_have_text(MARKUP)
        for screen, selector in (("Catalogue", "#parts .name"), ("History", "#entries td:nth-child(5)")):
            open_screen(page, screen)
            expect(page.locator(selector)).to_have_text(MARKUP)
        page.locator("#entries tr").click()
        expect(page.locator(".timeline")).to_contain_text(f"{MARKUP}.png")
        assert page.locator("img[src=x]").count() == 0


def test_sign_in_leaves_no_error_and_sign_out_ends_session(chromium_page, serve):
    with (
        run_webhook_server(status=lambda _: 503) as hook,
        open_station_page(
            chromium_page, serve(token=TOKEN, publishers=create_publishers(hook.url, None)), "catalogue"
        ) as page,
    ):
        for token, expected in (
            ("a guess", "That is not this station's token"),
            (TOKEN, "The catalogue is empty"),
        ):
            page.get_by_label("Token").fill(token)
            click_button(page, "Sign in")
            expect(page.get_by_text(expected)).to_be_visible()
        assert "token" not in page.inner_text("#notices")
        open_screen(page, "Check")
        expect(page.locator("#check")).to_be_visible()
        drop_files(page, MARK_UPLOAD)
        expect(page.locator("#notices")).to_contain_text("1 result will be sent")
        click_button(page, "Sign out")
        expect(page.get_by_label("Token")).to_be_visible()
        assert page.context.cookies() == []


def test_screens_and_report_fit_phone_width(page, demo_original, demo_client):
    def assert_no_overflow():
        selector = "html, dialog[open], .table, .sidebar, .banner"
        overflows = "nodes => nodes.map(node => node.scrollWidth - node.clientWidth)"
        assert max(page.eval_on_selector_all(selector, overflows)) <= 0

    page.set_viewport_size({"width": 390, "height": 800})
    photo = make_mark_upload(f"[)>\x1e06\x1dPbracket\x1dS{LONG_SERIAL}\x1e\x04")
    drop_files(page, photo, read_named_file(demo_original / "dented.ply"))
    expect(page.locator("#banner")).to_contain_text(LONG_SERIAL)
    for screen, selector in [
        ("Check", "#result article"),
        ("Live camera", "#mark-count"),
        ("Catalogue", "#parts .tile"),
        ("History", "#entries tr"),
    ]:
        open_screen(page, screen)
        expect(page.locator(selector).first).to_be_visible()
        assert_no_overflow()
    serial_cell = page.locator("#entries td", has_text=LONG_SERIAL)
    assert serial_cell.bounding_box()["width"] > 300
    serial_cell.click()
    expect(page.locator("#detail-dialog .timeline li")).to_have_count(1)
    assert_no_overflow()

    report = download_file(page, "Save the report")[1].decode()
    page.goto("about:blank")
    page.set_content(report)
    right_edges = "cells => cells.map(cell => cell.getBoundingClientRect().right)"
    assert 0 < max(page.eval_on_selector_all("td.measured", right_edges)) <= 390
    assert_no_overflow()
    page.goto(str(demo_client.base_url))


def test_pin_is_hidden_behind_part(page):
    vertices, triangles = np.array([[-9, -9, 0], [9, -9, 0], [0, 9, 0]], float), np.array([[0, 1, 2]])
    features = [
        {"name": name, "centre": [0, 0, height], "faces": [], "towards": [0, 0, height]}
        for name, height in (("above", 1), ("below", -1))
    ]
    scene = build_model_scene(Model(vertices, triangles)) | {"features": features, "faults": [0, 1]}
    show_scene = """scene => {
      const element = document.getElementById("viewport");
      element.replaceChildren();
      partsight.createViewer(element, scene);
    }"""
    for feature in features:
        page.evaluate(show_scene, scene | {"towards": feature["towards"]})
        expect(page.locator(".partsight-pin")).to_have_text([feature["name"]])
