"""Writing of input files for tests and benchmarks."""

from pathlib import Path


def write_file(path, content):
    """Write `content`, bytes or UTF-8 text with its own line ends, to `path`, creating its directory."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
