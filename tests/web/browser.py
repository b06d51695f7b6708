"""Helpers that drive the operator's page in Chromium."""

import base64
import io
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from tests.generators.line import WAIT_TIMEOUT_S, encode_frame, wait_until

DROP_SCRIPT = """files => {
  const data = new DataTransfer();
  for (const [name, text] of files) {
    data.items.add(new File([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))], name));
  }
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer: data, bubbles: true, cancelable: true }));
}"""
# Playwright does not expose a request body that contains files.
RECORD_FORMS_SCRIPT = """{
  const originalFetch = fetch;
  window.postedForms = [];
  window.fetch = (url, options) => {
    const fields = {};
    for (const [name, value] of options?.body ?? []) (fields[name] ??= []).push(value.name ?? value);
    if (url === "api/inspect") postedForms.push(fields);
    return originalFetch(url, options);
  };
}"""

expect.set_options(timeout=1000 * WAIT_TIMEOUT_S)


class InspectionStub:
    """Holds each of the page's inspection requests until the test responds to it."""

    def __init__(self, page):
        self._page, self._routes, self._response_count = page, [], 0
        page.add_init_script(RECORD_FORMS_SCRIPT)
        page.route("**/api/inspect", lambda route: self._routes.append(route))

    def wait_for_request(self):
        """Return the form of the oldest request that has no response, as lists of values by field name."""
        wait_until(lambda: self._page.evaluate("true") and len(self._routes) > self._response_count)
        return self._page.evaluate("postedForms")[self._response_count]

    def respond(self, verdict, **result_fields):
        """Respond to the oldest request with `verdict`, and return its form."""
        form = self.wait_for_request()
        result = {
            "file": form["file"][0],
            "verdict": verdict,
            "part": "bracket",
            "serial": None,
            "identity": None,
            "deviation_mm": {"rms": None},
            **{key: [] for key in ("reasons", "notes", "siblings", "features")},
            "view": {"scene": None},
        }
        self._routes[self._response_count].fulfill(
            json=result | result_fields, headers={"Partsight-Entries": f"entry-{self._response_count}"}
        )
        self._response_count += 1
        return form


@contextmanager
def open_station_page(page, client, screen=""):
    """Yield `page` at `screen`, then assert no script error, CSP violation or request to another origin."""
    errors, address = [], str(client.base_url)
    page.set_default_timeout(1000 * WAIT_TIMEOUT_S)
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on(
        "console", lambda message: "Content Security Policy" in message.text and errors.append(message.text)
    )
    page.on(
        "request",
        lambda request: request.url.startswith((address, "data:", "blob:")) or errors.append(request.url),
    )
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"{address}/#{screen}")
    try:
        expect(page.locator("main:visible")).to_have_count(1)
        yield page
    finally:
        assert errors == [], errors
    assert page.title() == "partsight"


def write_camera_video(path, frames):
    """Write the greyscale `frames` to `path`, and return the flags that make it Chromium's camera."""
    path.write_bytes(b"".join(encode_frame(np.dstack([frame] * 3), ".jpg") for frame in frames))
    return [
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
        f"--use-file-for-fake-video-capture={path}",
    ]


def read_named_file(path):
    return path.name, path.read_bytes()


def drop_files(page, *files):
    """Dispatch a drop event with `files`, each a (name, bytes) pair or the name of a one-byte file."""
    pairs = [(file, b"0") if isinstance(file, str) else file for file in files]
    page.evaluate(DROP_SCRIPT, [(name, base64.b64encode(data).decode()) for name, data in pairs])


def click_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def open_screen(page, title):
    page.get_by_role("link", name=title, exact=True).click()


def choose_files(page, button, *paths):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name=button).click()
    chooser.value.set_files(paths)


def download_file(page, link_name):
    """Click the link `link_name`, and return the name and bytes of the download."""
    with page.expect_download() as download:
        page.get_by_role("link", name=link_name).click()
    return download.value.suggested_filename, Path(download.value.path()).read_bytes()


def find_hue_bins(canvas):
    """Return the indices of the twelve hue bins that are present in `canvas`."""
    url = canvas.evaluate("canvas => canvas.toDataURL()")
    image = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
    hue, saturation, _ = np.moveaxis(np.asarray(image.convert("RGB").convert("HSV")), 2, 0)
    return set(np.flatnonzero(np.bincount(hue[saturation > 80] // 22) > 30))
