"""Greyscale frames from video files and cameras."""

import logging
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from partsight.errors import InputError
from partsight.files.input_file import get_suffix

if TYPE_CHECKING:
    import cv2

VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"})
_CAMERA = re.compile(r"(?:camera:|/dev/video)(\d{1,3})")
_MIN_DECODED_FRACTION = 0.9  # Of the frames that a file declares; some formats only estimate them.
_LUMA_BLACK, _LUMA_GAIN = 16, 255 / 219  # The studio range of ITU-R BT.601 and BT.709: 16 to 235.
_MAX_LUMA_ERROR = 2.0  # Mean, in grey levels: the rounding of the conversion to colour and back.
_MAX_CAMERA_SIDE_PX = 16384  # Above any sensor's: a driver selects its nearest mode, which is its largest.


@dataclass(frozen=True, slots=True)
class VideoFrame:
    number: int  # From 1.
    time_s: float  # From the start.
    grey: NDArray[np.uint8] = field(repr=False)


def is_camera(name: str) -> bool:
    return _CAMERA.fullmatch(name) is not None


def is_video(name: str) -> bool:
    return get_suffix(name) in VIDEO_SUFFIXES


def read_video_frames(path: str) -> Iterator[VideoFrame]:
    """Yield each frame of the video file at `path`, with its rotation applied."""
    import cv2

    number = 0
    with _open_video(path) as capture:
        if _has_studio_range_luma(path):
            capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        declared_count = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
        for number, grey in enumerate(_iterate_grey_frames(capture), 1):
            yield VideoFrame(number, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, grey)
    if number == 0:
        raise InputError(f"{path} is cut off, damaged or in an unsupported codec; save it again as MP4.")
    if number < _MIN_DECODED_FRACTION * declared_count:
        message = "%s ends after %d of its %d frames, so marks may be missing; copy it again."
        logging.getLogger("partsight").warning(message, path, number, declared_count)


def sample_video_frames(path: str, max_count: int, duration_s: float) -> Iterator[NDArray[np.uint8]]:
    """Yield up to `max_count` evenly spaced (h, w) frames from the first `duration_s` of the video `path`."""
    import cv2

    with _open_video(path) as capture:
        frame_count = min(capture.get(cv2.CAP_PROP_FRAME_COUNT), duration_s * capture.get(cv2.CAP_PROP_FPS))
        for index in np.unique(np.linspace(0, max(frame_count - 1, 0), max_count).astype(int)):
            if index:
                capture.set(cv2.CAP_PROP_POS_FRAMES, int(index))
            yield from islice(_iterate_grey_frames(capture), 1)


def read_camera_frames(name: str) -> Iterator[VideoFrame]:
    """Yield full-resolution frames from the camera `name` (`camera:N`), dropping those the caller misses."""
    import cv2

    with _open_capture(int(_CAMERA.sub(r"\1", name)), cv2.CAP_ANY) as capture:
        if not capture.isOpened():
            raise InputError(
                f"{name} does not open; plug it in, close other programs that use it, or try another."
            )
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, _MAX_CAMERA_SIDE_PX)
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, _MAX_CAMERA_SIDE_PX)
        capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)
        start_time = time.monotonic()
        for number, grey in enumerate(_iterate_grey_frames(capture), 1):
            yield VideoFrame(number, time.monotonic() - start_time, grey)
    raise InputError(f"{name} stopped delivering frames; check its cable.")


def _has_studio_range_luma(path: str) -> bool:
    """Return whether the unconverted frames of the video `path` are 8-bit luma from 16 to 235.

    Such frames decode in half the time. OpenCV does not report the range, so the first frame is decoded both
    ways. On Windows it logs a warning for each unconverted frame, which `setLogLevel` does not reach.
    """
    import cv2

    if sys.platform == "win32":
        return False
    with _open_video(path) as converting, _open_video(path) as raw:
        if raw.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT) != cv2.VideoWriter.fourcc(*"I420"):
            return False
        raw.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        expected, (has_frame, luma) = next(_iterate_grey_frames(converting), None), raw.read()
    if expected is None or not has_frame or luma.shape != expected.shape:
        return False
    studio_error, full_error = (cv2.absdiff(grey, expected).mean() for grey in (_expand_luma(luma), luma))
    return bool(studio_error < min(_MAX_LUMA_ERROR, full_error / 2))


def _expand_luma(luma: cv2.typing.MatLike) -> cv2.typing.MatLike:
    """Return the (h, w) studio-range `luma` scaled to 0..255."""
    import cv2

    return cv2.addWeighted(luma, _LUMA_GAIN, luma, 0, -_LUMA_GAIN * _LUMA_BLACK)


def _open_video(path: str) -> AbstractContextManager[cv2.VideoCapture]:
    """Open the video file at `path`, or raise `InputError` if there is no such file."""
    import cv2

    if not Path(path).is_file():
        raise InputError(f"{path} does not exist; check the path.")
    # FFmpeg cannot interpret an absolute path as a URL.
    return _open_capture(str(Path(path).absolute()), cv2.CAP_FFMPEG)


@contextmanager
def _open_capture(source: str | int, backend: int) -> Iterator[cv2.VideoCapture]:
    """Open the path or camera index `source` with the OpenCV `backend`, and release it on exit."""
    import cv2

    # FFmpeg and OpenCV would otherwise log errors that duplicate `InputError`.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    capture = cv2.VideoCapture(source, backend)
    try:
        yield capture
    finally:
        capture.release()


def _iterate_grey_frames(capture: cv2.VideoCapture) -> Iterator[NDArray[np.uint8]]:
    """Yield the remaining frames of `capture` as (h, w) grey pixels."""
    import cv2

    has_frame, pixels = capture.read(None)
    while has_frame:
        grey = _expand_luma(pixels) if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
        yield np.asarray(grey, np.uint8)
        has_frame, pixels = capture.read(pixels)  # Reusing the buffer avoids its page faults.
