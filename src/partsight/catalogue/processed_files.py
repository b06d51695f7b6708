"""The processed files of each watched directory, so that a restart processes none twice."""

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import quote, unquote

import sqlalchemy as sql

from partsight.catalogue.database import Database
from partsight.catalogue.schema import metadata

watched = sql.Table(
    "watched",
    metadata,
    sql.Column("folder", sql.Text, primary_key=True),
    sql.Column("file", sql.Text, primary_key=True),  # Relative to the directory.
    sql.Column("stamp", sql.Text, nullable=False),
    sql.Column("digest", sql.Text, nullable=False),
)
_FAILED_STAMP = "failed"  # Equals no file's stamp, so the next watcher tries the file again.
_PATH_ERROR_HANDLER = (
    "surrogateescape"  # A path need not be valid UTF-8, so paths are stored percent-encoded.
)


@dataclass(frozen=True, slots=True)
class FileVersion:
    """The identity of a file's content at one time."""

    stamp: str  # Size and modification time: cheap to read, and changed by each write.
    digest: str  # Of the content, which is the same in a file that was only touched or copied back.


class ProcessedFiles:
    """The rows of the `watched` table for one directory."""

    def __init__(self, database: Database, directory: Path) -> None:
        self._database, self._directory = database, _quote_path(str(directory.resolve()))

    def read_versions(self) -> dict[str, FileVersion]:
        """Return the last processed version of each file, by its path relative to the directory."""
        with self._database.connect() as connection:
            rows = connection.execute(watched.select().where(watched.c.folder == self._directory))
            return {
                unquote(row.file, errors=_PATH_ERROR_HANDLER): FileVersion(row.stamp, row.digest)
                for row in rows
            }

    def claim_file(self, file: str, version: FileVersion) -> bool:
        """Mark `version` of `file` as processed. Return False if any watcher already claimed that content."""
        return self._replace_version(file, version) != version.digest

    def record_failure(self, file: str, version: FileVersion, error: str) -> bool:
        """Record the `error` of `version`, leaving it unclaimed. Return False if that is not new."""
        error_digest = hashlib.sha256(error.encode(errors=_PATH_ERROR_HANDLER)).hexdigest()
        failure = FileVersion(_FAILED_STAMP, f"{version.digest}:{error_digest}")
        with self._database.begin_write() as connection:
            if (
                connection.scalar(sql.select(watched.c.digest).where(self._match_file(file)))
                == version.digest
            ):
                return False  # This content already has a result.
            return self._replace_version(file, failure) != failure.digest

    def _replace_version(self, file: str, version: FileVersion) -> str | None:
        """Store `version` for `file`, and return the previous digest."""
        row = {"folder": self._directory, "file": _quote_path(file), **asdict(version)}
        with self._database.begin_write() as connection:
            previous_digest: str | None = connection.scalar(
                watched.delete().where(self._match_file(file)).returning(watched.c.digest)
            )
            connection.execute(watched.insert().values(row))
        return previous_digest

    def _match_file(self, file: str) -> sql.ColumnElement[bool]:
        return (watched.c.folder == self._directory) & (watched.c.file == _quote_path(file))


def _quote_path(name: str) -> str:
    return quote(name, errors=_PATH_ERROR_HANDLER)
