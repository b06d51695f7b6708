"""Polls a directory, and detects when a file has been completely written."""

import logging
import os
import signal
import sys
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from partsight.catalogue.evidence.store import DIRECTORY_SUFFIX
from partsight.catalogue.part_store import INDEX_DIRECTORY_SUFFIX
from partsight.files.tables.csv_io import escape_controls

_STORE_SUFFIXES = DIRECTORY_SUFFIX, INDEX_DIRECTORY_SUFFIX
_logger = logging.getLogger("partsight")


@dataclass(frozen=True, slots=True)
class FileState:
    """The observed version of a file, and since when it has been unchanged."""

    path: Path
    stamp: str  # Size and modification time.
    mtime_ns: int
    unchanged_since: float  # Monotonic: a server's clock may be wrong, and copying preserves mtime.

    @property
    def unchanged_for_s(self) -> float:
        return time.monotonic() - self.unchanged_since

    def is_unchanged(self) -> bool:
        """Return whether the file still exists with the same `stamp`."""
        current = _read_file_state(self.path)
        return current is not None and current.stamp == self.stamp


class DirectoryPoller:
    """Lists a directory tree by polling, since network file systems send no change notifications."""

    def __init__(self, path: Path, suffixes: Collection[str], output_directory: Path | None = None) -> None:
        """Watch `path` for files with `suffixes`, silently skipping reports in `output_directory`."""
        self._path, self._suffixes = path, suffixes
        self._output_directory = output_directory and output_directory.resolve()
        self._warned_keys: set[Path | str] = set()
        self._states: dict[Path, FileState] = {}

    def poll_files(self) -> list[FileState]:
        """Return the state of every supported file, oldest first."""
        previous_states, self._states = self._states, {}
        for current in filter(None, map(_read_file_state, sorted(self._list_files()))):
            previous = previous_states.get(current.path)
            self._states[current.path] = previous if previous and previous.stamp == current.stamp else current
        return sorted(self._states.values(), key=lambda state: state.mtime_ns)

    def _list_files(self) -> Iterator[Path]:
        """Yield the supported files, and warn about whatever else is there and not hidden."""
        for directory, subdirectories, names in self._path.walk(on_error=self._warn_unlistable):
            # A catalogue's evidence store and indexes hold no new inputs, and grow with use.
            stores = (
                {name + suffix for name in names for suffix in _STORE_SUFFIXES} if subdirectories else set()
            )
            subdirectories[:] = [
                name for name in subdirectories if not name.startswith(".") and name not in stores
            ]
            has_reports = directory.resolve() == self._output_directory
            for path in (directory / name for name in names if not name.startswith(".")):
                suffix = path.suffix.lower()
                if suffix in self._suffixes and path.is_file():
                    yield path
                elif path.is_dir():
                    self._warn_once(path, f"{path} is skipped: links to directories are not followed.")
                elif suffix in self._suffixes:
                    self._warn_once(path, f"{path} is skipped: it is not an accessible, regular file.")
                elif not (has_reports and suffix == ".html"):
                    self._warn_once(
                        suffix,
                        f"{path} is skipped, as are others with the suffix {suffix!r}: the job reads none.",
                    )

    def _warn_unlistable(self, error: OSError) -> None:
        self._warn_once(Path(error.filename), f"{error.filename} cannot be listed ({error.strerror}).")

    def _warn_once(self, key: Path | str, message: str) -> None:
        if key not in self._warned_keys:
            self._warned_keys.add(key)
            _logger.warning("%s", escape_controls(message))


def is_being_written(path: Path) -> bool:
    """Return whether a process has `path` open for writing. Detectable only on Linux, for our own files."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        with path.open("rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # The default, SIGIO, is fatal.
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return _is_local_device(os.fstat(file.fileno()).st_dev)
    except OSError:
        pass
    return False


def _is_local_device(device: int) -> bool:
    """Return whether `device` is local. NFS and SMB deny leases on idle files too, so a denial is no sign."""
    mounts = (line.split() for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines())
    device_id = f"{os.major(device)}:{os.minor(device)}"
    file_system_types = [mount[mount.index("-") + 1] for mount in mounts if mount[2] == device_id]
    return not any(type_name.startswith(("nfs", "cifs", "smb")) for type_name in file_system_types)


def _read_file_state(path: Path) -> FileState | None:
    """Return the current state of `path`, or None unless it is an accessible, regular file."""
    try:
        status = path.stat()
    except OSError:
        return None
    stamp = f"{status.st_size}:{status.st_mtime_ns}"
    return FileState(path, stamp, status.st_mtime_ns, time.monotonic()) if path.is_file() else None
