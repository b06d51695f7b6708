"""Test doubles for a production line: marked images, videos and a webhook server on loopback."""

import json
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np

from tests.generators.marks import MarkRenderOptions, encode_symbol, render_mark_photo

COMMAND = [sys.executable, "-c", "import sys; from partsight.cli.main import main; sys.exit(main())"]
FRAME_SHAPE = (480, 640)
WAIT_TIMEOUT_S = 300  # Long enough for a first run to compile its kernels.


def make_marked_frame(payload, seed=0):
    """Return a synthetic greyscale photo of a mark that encodes `payload`."""
    return render_mark_photo(
        encode_symbol(payload), MarkRenderOptions(), np.random.default_rng(seed), FRAME_SHAPE
    ).grey


def make_blank_frame():
    """Return a uniform greyscale image."""
    return np.full(FRAME_SHAPE, 150, np.uint8)


def encode_frame(frame, suffix=".png"):
    """Return `frame` as the bytes of an image file of the format `suffix`."""
    return cv2.imencode(suffix, frame)[1].tobytes()


def write_video(path, frames, codec="MJPG"):
    """Write the greyscale `frames` to `path` at 10 frames per second, and return the path as a string."""
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*codec), 10, FRAME_SHAPE[::-1])
    for frame in frames:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR))
    writer.release()
    return str(path)


def wait_until(condition):
    """Poll `condition` until its value is true, and return that value. Fail on timeout."""
    deadline = time.monotonic() + WAIT_TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} stayed false for {WAIT_TIMEOUT_S} s."
        time.sleep(0.05)
    return value


@contextmanager
def run_webhook_server(port=0, status=lambda message: 200, headers=(), tls_context=None):
    """Run a webhook server, and yield it with its `url`, accepted `messages` and the headers of all `calls`.

    `status` maps a message to its HTTP status; None closes the connection without a response. `call_times`
    are monotonic.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status_code = status(message)
            server.calls.append(self.headers)
            server.call_times.append(time.monotonic())
            if status_code is None:
                return
            if status_code == 200:
                server.messages.append(message)
            self.send_response(status_code)
            self.send_header("Location", "/elsewhere")
            for header in headers:
                self.send_header(*header)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        server.url, server.messages, server.calls = f"http://127.0.0.1:{server.server_port}/results", [], []
        server.call_times = []
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http", "https")
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
