"""Runs the CAD kernel in a subprocess, so that a hang or a crash fails only one file.

This module holds both client and server; running it starts the server.
"""

import atexit
import faulthandler
import os
import signal
import struct
import subprocess
import sys
import threading
import time
from typing import IO

from partsight._threads import get_core_count
from partsight.errors import InputError, is_closed_pipe

# Limits for one file, listed in docs/limits.md.
TIMEOUT_S = 120.0
MEMORY_LIMIT_BYTES = 8 * 2**30
# Measurements use the exact faces, so these only bound the error on free-form ones.
# The mesher can loop for ever at one setting and not at another, so a file gets a second attempt.
CHORD_ERRORS_MM = (0.02, 0.05)
_FIRST_ATTEMPT_CPU_S = 5.0  # CPU time limit; the same again is added for each megabyte.
CHORD_ANGLE = 0.5  # Radians. Keeps small holes round.
# The kernel allocates many small blocks. Caching them, and retaining 64 MiB, saves a tenth of its time.
_ALLOCATOR_TUNABLES = ":".join(
    f"glibc.malloc.{setting}"
    for setting in ("tcache_count=4000", f"trim_threshold={64 << 20}", f"mmap_threshold={16 << 20}")
)
_LENGTH_PREFIX = struct.Struct("<Q")


class _KernelProcess:
    """The client. It reuses its subprocess, because starting one takes longer than most files do."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._stop_process)

    def tessellate(self, data: bytes, file_type: str, name: str, timeout_s: float = TIMEOUT_S) -> bytes:
        """Convert `data` of `file_type` "step" or "iges" to GLB, which is empty if the kernel cannot read it.

        Raise `InputError`, naming the file `name`, if the last attempt crashes or exceeds `timeout_s`.
        """
        first_cpu_limit_s = min(timeout_s, _FIRST_ATTEMPT_CPU_S * (1 + len(data) / 1e6))
        with self._lock:
            for chord_error_mm, cpu_limit_s in zip(
                CHORD_ERRORS_MM, (first_cpu_limit_s, timeout_s), strict=True
            ):
                start_time = time.monotonic()
                response = self._exchange_messages(
                    f"{file_type} {chord_error_mm} {cpu_limit_s} {timeout_s}\n".encode() + data
                )
                if response is not None:
                    return response
        has_timed_out = time.monotonic() - start_time >= timeout_s
        cause = f"took the CAD kernel over {timeout_s:g} s" if has_timed_out else "crashed the CAD kernel"
        raise InputError(f"{name} {cause}; export it again, or as a mesh.")

    def _exchange_messages(self, request: bytes) -> bytes | None:
        """Send `request`, starting the subprocess if needed. Return its response, or None if it exited."""
        if self._process is None or self._process.poll() is not None:
            command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
            environment = {"GLIBC_TUNABLES": _ALLOCATOR_TUNABLES, **os.environ}
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment
            )
        assert self._process.stdin and self._process.stdout
        response = None
        try:
            _send_message(self._process.stdin, request)
            response = _receive_message(self._process.stdout)
        except OSError as error:
            if not is_closed_pipe(error):
                raise
        finally:
            if response is None:  # Also on Ctrl-C, which would leave this response for the next file.
                self._stop_process()
        return response

    def _stop_process(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None


def _send_message(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(_LENGTH_PREFIX.pack(len(message)))
    pipe.write(message)
    pipe.flush()


def _receive_message(pipe: IO[bytes]) -> bytes | None:
    """Read one length-prefixed message from `pipe`, or return None if the pipe closes first."""
    header = pipe.read(_LENGTH_PREFIX.size)
    if len(header) < _LENGTH_PREFIX.size:
        return None
    (length,) = _LENGTH_PREFIX.unpack(header)
    message = pipe.read(length)
    return message if len(message) == length else None


def _serve_requests() -> None:
    """Tessellate each request from standard input under its resource limits, until the input closes."""
    response_pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The kernel logs to standard output.
    # cascadio does not need trimesh, whose import would take three quarters of the start-up time.
    sys.modules["trimesh"] = None  # type: ignore[assignment]
    import cascadio

    if sys.platform == "linux":
        import resource

        resource.setrlimit(
            resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, resource.getrlimit(resource.RLIMIT_DATA)[1])
        )
    while (request := _receive_message(sys.stdin.buffer)) is not None:
        settings, _, data = request.partition(b"\n")
        file_type, chord_error_mm, cpu_limit_s, timeout_s = settings.decode().split()
        if sys.platform != "win32":
            signal.setitimer(signal.ITIMER_PROF, float(cpu_limit_s))  # Its signal ends the process.
        # This watchdog needs no GIL, and ends a hung kernel even if the station was killed.
        faulthandler.dump_traceback_later(float(timeout_s), exit=True)
        glb = cascadio.load(
            data,
            file_type,
            float(chord_error_mm),
            CHORD_ANGLE,
            use_parallel=get_core_count() > 1,
            include_brep=True,
        )
        faulthandler.cancel_dump_traceback_later()
        _send_message(response_pipe, glb)


tessellate = _KernelProcess().tessellate

if __name__ == "__main__":
    _serve_requests()
