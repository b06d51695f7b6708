"""The exceptions. `InputError` is the only one that callers need to catch."""

import errno
import sys


class InputError(ValueError):
    """An input cannot be used. The message names the file, the cause and the remedy."""


class CatalogueError(InputError):
    """The catalogue's disk or server failed, so the same input may succeed later."""


def is_closed_pipe(error: OSError) -> bool:
    """Return whether `error` comes from writing to a closed pipe, which Windows reports as EINVAL."""
    is_windows_pipe = sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None
    return isinstance(error, BrokenPipeError) or is_windows_pipe
