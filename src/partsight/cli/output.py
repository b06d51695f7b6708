"""Results on standard output, messages on standard error, and the exit status."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from partsight.errors import InputError
from partsight.files.tables.csv_io import escape_controls

EXIT_SUCCESS = 0
EXIT_NEGATIVE_RESULT = 1  # The job ran, but something was not read, not identified or not passed.
EXIT_INPUT_ERROR = 2

_FLAG_BY_PARAMETER = {
    "cad_units": "--cad-units",
    "calibration": "--calibration",
    "card_reflectance": "--card-reflectance",
    "count": "--count",
    "deadline_ms": "--deadline",
    "encoding": "--encoding",
    "grade": "--grade",
    "max_size_gb": "--max-size-gb",
    "min_grade": "--min-grade",
    "mm_per_pixel": "--mm-per-pixel",
    "older_than_days": "--older-than-days",
    "opcua_certificate": "--opcua-certificate",
    "opcua_key": "--opcua-key",
    "opcua_password": "--opcua-password",
    "opcua_user": "--opcua-user",
    "part": "--part",
    "replace": "--replace",
    "symbologies": "--symbologies",
    "timeout_ms": "--timeout",
    "tolerance_class": "--tolerance-class",
    "tolerance_mm": "--tolerance",
    "units": "--units",
}
# A name without an underscore is also an English word, so it counts only in backticks or before "=".
_PARAMETER_PATTERN = re.compile(r"(?<![\w/\\.-])(?:\w+(?=[`=])|[a-z]+(?:_[a-z]+)+(?![\w/\\-]|\.\w))")


class ResultPrinter:
    """Prints each input's result as JSON or text, and tracks the highest exit status."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self.exit_status = EXIT_SUCCESS

    def print_result(self, result: Mapping[str, Any], lines: Iterable[str], *, success: bool = True) -> None:
        """Print `result` in JSON mode, else `lines`. Without `success` the exit status is at least 1."""
        if not success:
            self._raise_exit_status(EXIT_NEGATIVE_RESULT)
        if self._as_json:
            print(json.dumps(result), flush=True)
        else:
            print_lines(*lines)

    def print_summary(self, line: str) -> None:
        """Print a `line` about several inputs. In JSON mode it goes to standard error."""
        (print_message if self._as_json else print_lines)(line)

    def print_warning(self, message: str) -> None:
        """Print `message` on standard error, and make the exit status at least 1."""
        self._raise_exit_status(EXIT_NEGATIVE_RESULT)
        print_message(message)

    def print_failure(self, file: str, error: str) -> None:
        """Print the `error` that made `file` unusable, and set exit status 2."""
        self._raise_exit_status(EXIT_INPUT_ERROR)
        error = append_flags(error)
        print_message(error)
        if self._as_json:
            print(json.dumps({"file": file, "error": error}), flush=True)

    @contextmanager
    def catch_write_errors(self) -> Iterator[None]:
        """Print an error in writing an output file and set exit status 2, so that results still print."""
        try:
            yield
        except (InputError, OSError) as error:
            self._raise_exit_status(EXIT_INPUT_ERROR)
            print_message(str(error))

    def _raise_exit_status(self, min_status: int) -> None:
        self.exit_status = max(self.exit_status, min_status)


def append_flags(message: str) -> str:
    """Return the core's `message`, followed by the command-line flags of the parameters that it names."""
    names = dict.fromkeys(_PARAMETER_PATTERN.findall(message))
    flags = [_FLAG_BY_PARAMETER[name] for name in names if name in _FLAG_BY_PARAMETER]
    return f"{message} (Command line: {', '.join(flags)})" if flags else message


def format_notes(notes: Iterable[str]) -> Iterator[str]:
    """Yield each of a result's `notes` or reasons as an indented line, with its flags."""
    return (f"  {append_flags(note)}" for note in notes)


def format_extent(extent_mm: Sequence[float]) -> str:
    """Return the side lengths `extent_mm` as text, such as "2 x 20 x 20 mm"."""
    if not any(extent_mm):  # A part that was taught from photos without a scale.
        return "size unknown"
    return " x ".join(f"{side_mm:.5g}" for side_mm in extent_mm) + " mm"


def print_lines(*lines: str) -> None:
    """Print `lines` on standard output, escaping control characters and those that its encoding lacks."""
    encoding = sys.stdout.encoding
    for line in lines:
        print(escape_controls(line).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def print_message(message: str) -> None:
    """Print `message` on standard error, escaping control characters."""
    print(escape_controls(message), file=sys.stderr, flush=True)
