"""Opens a SQLite catalogue that this process cannot write to, leaving no file beside it."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import sqlalchemy as sql


def is_read_only(path: Path) -> bool:
    """Return True if the file at `path` exists, and it or its write-ahead log cannot be written."""
    if not os.access(path, os.F_OK):
        return False
    log = _get_sidecar_path(path, "-wal")
    return not (os.access(path, os.W_OK) and os.access(log if log.exists() else log.parent, os.W_OK))


def has_unindexed_log(path: Path) -> bool:
    """Return True if there is a write-ahead log without its index, which SQLite could only read in a copy."""
    return _has_log(path) and not _get_sidecar_path(path, "-shm").exists()


def copy_database(path: Path, target: Path) -> None:
    """Copy the database at `path`, with the transactions in its write-ahead log, to `target`."""
    if has_unindexed_log(path):
        shutil.copyfile(path, target)
        shutil.copyfile(_get_sidecar_path(path, "-wal"), _get_sidecar_path(target, "-wal"))
        return
    with closing(_connect_read_only(path)) as original, closing(sqlite3.connect(target)) as copy:
        original.backup(copy)


def create_read_only_engine(path: Path) -> sql.Engine:
    """Return an engine for `path` without pooling: an immutable connection would miss later writes."""
    return sql.create_engine("sqlite://", creator=lambda: _connect_read_only(path), poolclass=sql.NullPool)


def _connect_read_only(path: Path) -> sqlite3.Connection:
    # Without `immutable`, SQLite must create the log's index. With it, SQLite ignores an existing log.
    option = "mode=ro" if _has_log(path) else "mode=ro&immutable=1"
    return sqlite3.connect(f"{path.as_uri()}?{option}", uri=True)


def _has_log(path: Path) -> bool:
    return _get_sidecar_path(path, "-wal").exists()


def _get_sidecar_path(path: Path, suffix: str) -> Path:
    return Path(f"{path.resolve()}{suffix}")
