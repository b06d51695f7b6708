"""Stores graded readings, and lists their grades as a time series."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

from partsight._json import JsonRecord
from partsight.catalogue.history import History
from partsight.files.images.loader import ImageSource
from partsight.files.input_file import InputFile
from partsight.jobs.read_options import ReadOptions
from partsight.jobs.result_recorder import RecordedResult, ResultRecorder

# Bounds the time of a query in a history whose recent readings are ungraded.
MAX_SCANNED_ENTRIES = 5000


@dataclass(frozen=True, slots=True)
class StoredGrade(JsonRecord):
    """The estimated grade of one mark in the history. The last five attributes are those of its `quality`."""

    entry_id: str
    at: datetime
    text: str
    standard_name: str
    grade: float
    parameters: dict[str, Any]
    measurements: dict[str, float]
    remedy: str | None

    json_keys = ("entry_id", "at", "text", "standard_name", "grade", "parameters", "measurements", "remedy")


def record_graded_reading(
    recorder: ResultRecorder,
    body: dict[str, Any],
    image: ImageSource | InputFile | None,
    options: ReadOptions,
) -> RecordedResult[None]:
    """Record `body`, the JSON reading of `image` (None for a video), with the grading `options`."""
    return recorder.record_reading(body, image, **list_read_options(options))


def list_read_options(options: ReadOptions) -> dict[str, Any]:
    """Return the values of `options` that the history stores with a reading."""
    calibration = options.calibration
    return {
        "grade": options.standard,
        "min_grade": options.min_grade,
        "symbologies": ",".join(sorted(options.symbologies)),
        "calibration_gain": calibration and calibration.gain,
        "calibration_offset": calibration and calibration.offset,
    }


def list_grades(history: History, limit: int) -> list[StoredGrade]:
    """Return the last `limit` grades in `history`, oldest first."""
    return list(islice(_iterate_grades(history), limit))[::-1]


def _iterate_grades(history: History) -> Iterator[StoredGrade]:
    """Yield the grades in `history`, newest first."""
    for entry in history.iterate_entries(job="read", limit=MAX_SCANNED_ENTRIES):
        for mark in reversed(entry.evidence["marks"]):
            if quality := mark.get("quality"):
                yield StoredGrade(
                    entry.id,
                    entry.at,
                    mark["text"],
                    quality["standard_name"],
                    quality["grade"],
                    quality["parameters"],
                    quality["measurements"],
                    quality["remedy"],
                )
