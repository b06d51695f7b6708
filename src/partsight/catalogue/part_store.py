"""Storage of parts, their revisions and derived records, and the CAD files that they came from."""

import hashlib
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import batched
from operator import itemgetter
from pathlib import Path
from typing import Any

import platformdirs
import sqlalchemy as sql

from partsight._json import JsonKey, JsonRecord
from partsight.catalogue.database import Database
from partsight.catalogue.index_store import IndexStore
from partsight.catalogue.schema import (
    convert_to_utc,
    generation,
    parts,
    records,
    revisions,
    settings,
    sources,
)
from partsight.errors import InputError
from partsight.files.cad.suffixes import UNITLESS_SUFFIXES
from partsight.files.input_file import InputFile

INDEX_DIRECTORY_SUFFIX = "-index"  # Appended to a SQLite catalogue's path.
_ZLIB_LEVEL = 3  # A fast level, since CAD files reach hundreds of megabytes.
_HASH_LENGTH = 64  # SHA-256 in hexadecimal.
_KEYS_PER_STATEMENT = 500  # Both databases limit the number of parameters.
_REVISION_QUERY = sql.select(revisions, sources.c.suffix, sources.c.units).join_from(revisions, sources)


@dataclass(frozen=True, slots=True)
class PartRevision(JsonRecord):
    """One revision of a catalogue part. `triangles` and `geons` are counts."""

    name: str
    revision: int  # From 1.
    added_at: datetime
    extent_mm: tuple[float, ...]  # The sorted side lengths of its bounding box.
    triangles: int
    geons: int
    components: int = field(repr=False)  # The number of parts in its file.
    limits_toml: str | None = field(repr=False)
    origin: str = field(repr=False)  # The name that its file was added under.
    source_digest: str = field(repr=False)
    derived_version: str = field(repr=False)
    key: int = field(repr=False)  # The primary key of the revision, which also keys its records.
    source_suffix: str = field(repr=False)
    stated_units: str | None = field(repr=False)  # The `units` that its file was added with.
    source_paths: tuple[str, ...] = field(repr=False)  # See `PartStore.resolve_source_paths`.

    json_keys = (
        JsonKey("part", "name"),
        "revision",
        "added_at",
        "extent_mm",
        "triangles",
        JsonKey("geon_count", "geons"),
    )

    @property
    def has_assumed_units(self) -> bool:
        """True if neither its file nor the user gave a unit, so that millimetres were assumed."""
        return self.stated_units is None and self.source_suffix in UNITLESS_SUFFIXES


@dataclass(frozen=True, slots=True, eq=False)
class PartListing:
    """The current parts as parallel lists, sorted by name."""

    names: list[str]
    keys: list[int]  # As `PartRevision.key`.
    derived_versions: list[str]
    # Equal fingerprints imply equal records, even across copies of a catalogue that have since diverged.
    fingerprints: list[str]


@dataclass(frozen=True, slots=True)
class StoredCadFile:
    """A compressed CAD file with its units: all that is needed to derive its records again."""

    digest: str
    suffix: str
    units: str | None
    data: bytes = field(repr=False)  # Compressed.

    @classmethod
    def from_input_file(cls, source: InputFile, units: str | None) -> StoredCadFile:
        """Compress `source`, which was added with `units`, for storage."""
        return cls(
            compute_source_digest(source, units),
            source.suffix,
            units,
            zlib.compress(source.data, _ZLIB_LEVEL),
        )

    def decompress(self, name: str) -> InputFile:
        """Return the decompressed file, called `name` plus its suffix."""
        return InputFile(name + self.suffix, zlib.decompress(self.data))


@dataclass(frozen=True, slots=True)
class DerivedData:
    """The data derived from one component of a CAD file, and the `version` of the code that derived it."""

    version: str
    summary: Mapping[str, Any]  # The fields of `Part` that describe the shape.
    records: Mapping[str, bytes] = field(repr=False)


def compute_source_digest(source: InputFile, units: str | None) -> str:
    """Return the key under which `source` is stored when added with `units`."""
    return _format_digest(_hash_content(source), source.suffix, units)


def _format_digest(content_hash: str, suffix: str, units: str | None) -> str:
    """Return the key of a stored file. Up to format 0003 keys ended in `:mm`, stated or not."""
    return f"{content_hash}{suffix};{units or ''}"


def has_same_content(part: PartRevision, source: InputFile) -> bool:
    """Return True if `source` has the bytes of the file that `part` was added from."""
    return part.source_digest.startswith(_hash_content(source))


def _hash_content(source: InputFile) -> str:
    return hashlib.sha256(source.data).hexdigest()


def format_part_name(origin: str, component: str) -> str:
    """Return the name of `component` of the file added as `origin`; a single part has the component ""."""
    return f"{origin}/{component}" if component else origin


class PartStore:
    """The tables `parts`, `revisions`, `records` and `sources`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def read_generation(self) -> int:
        """Return the change counter, which increases with each change to the parts by any station."""
        with self._database.connect() as connection:
            return int(connection.scalars(sql.select(generation.c.number)).one())

    def list_parts(self) -> list[PartRevision]:
        """Return all current parts by name."""
        with self._database.connect() as connection:
            return _select_current_parts(connection, sql.true())

    def list_current_keys(self) -> PartListing:
        """Return the names and keys of all current parts, several times as fast as `list_parts`."""
        columns = revisions.c
        fingerprint = sql.cast(columns.id, sql.Text).concat(
            " " + columns.derived_version + " " + columns.source + " " + columns.component
        )
        query = sql.select(columns.name, columns.id, columns.derived_version, fingerprint).where(
            columns.id.in_(sql.select(parts.c.revision))
        )
        with self._database.connect() as connection:
            rows = connection.execute(query).cursor.fetchall()  # Plain tuples take half the time of `Row`s.
        rows = sorted(rows, key=itemgetter(0))  # Databases collate differently.
        return PartListing(*(list(map(itemgetter(column), rows)) for column in range(4)))

    def read_revisions(self, keys: Sequence[int]) -> list[PartRevision]:
        """Return the revisions `keys`, in no particular order."""
        with self._database.connect() as connection:
            return [
                _deserialise_part(row)
                for batch in batched(keys, _KEYS_PER_STATEMENT, strict=False)
                for row in connection.execute(_REVISION_QUERY.where(revisions.c.id.in_(batch)))
            ]

    def read_keys_with_suffix(self, suffix: str) -> set[int]:
        """Return the keys of all revisions, current or not, whose stored file has `suffix`."""
        digests = sql.select(sources.c.digest).where(sources.c.suffix == suffix)
        with self._database.connect() as connection:
            if connection.scalar(digests.limit(1)) is None:  # As is usual; it saves a scan of the revisions.
                return set()
            return set(connection.scalars(sql.select(revisions.c.id).where(revisions.c.source.in_(digests))))

    def open_index_store(self) -> IndexStore:
        """Return the stored indexes: beside a SQLite file, or for PostgreSQL in the user's cache."""
        if (path := self._database.path) is not None:
            directory = Path(f"{path.resolve()}{INDEX_DIRECTORY_SUFFIX}")
        else:
            query = sql.select(settings.c.value).where(settings.c.name == "catalogue_id")
            with self._database.connect() as connection:
                directory = platformdirs.user_cache_path("partsight") / "indexes" / connection.scalar(query)
        return IndexStore(directory, is_read_only=self._database.is_read_only)

    def list_revisions(self, name: str | None = None) -> list[PartRevision]:
        """Return the revisions of the part or assembly `name`, or of all parts, by name and number."""
        condition = sql.true() if name is None else (revisions.c.name == name) | (revisions.c.origin == name)
        with self._database.connect() as connection:
            matching_parts = [
                _deserialise_part(row) for row in connection.execute(_REVISION_QUERY.where(condition))
            ]
        return sorted(matching_parts, key=lambda part: (part.name, part.revision))

    def set_current(self, part: PartRevision) -> None:
        """Make `part` the current revision of its name, which may have been removed."""
        with self._database.begin_write() as connection:
            _unlink_parts(connection, [part.name])
            connection.execute(parts.insert().values(name=part.name, revision=part.key))

    def encode_source_paths(self, cad_path: Path) -> tuple[str, ...]:
        """Return `Part.source_paths` for a file. The relative path survives a move with the catalogue."""
        path = cad_path.parent.resolve() / cad_path.name  # Limits lie beside a link, not beside its target.
        catalogue_path = self._database.path
        if catalogue_path is not None and path.is_relative_to(directory := catalogue_path.parent.resolve()):
            return path.relative_to(directory).as_posix(), str(path)
        return (str(path),)

    def resolve_source_paths(self, part: PartRevision) -> list[Path]:
        """Return the absolute paths at which the CAD file of `part` may be, the likeliest first."""
        directory = self._database.path.parent.resolve() if self._database.path else Path()
        return [path for stored in part.source_paths if (path := directory / stored).is_absolute()]

    def set_source_paths(self, keys: Sequence[int], source_paths: Sequence[str]) -> None:
        self._update_revisions(keys, source_paths=_dump_paths(source_paths))

    def set_derived_version(self, keys: Sequence[int], version: str) -> None:
        """Mark the records of the revisions `keys` as valid for `version`, without changing them."""
        self._update_revisions(keys, derived_version=version)

    def _update_revisions(self, keys: Sequence[int], **values: str | None) -> None:
        with self._database.begin_write() as connection:
            for batch in batched(keys, _KEYS_PER_STATEMENT, strict=False):
                connection.execute(revisions.update().where(revisions.c.id.in_(batch)).values(values))
            _increment_generation(connection)

    def read_records(self, keys: Sequence[int], kind: str) -> list[bytes]:
        """Return the serialised record `kind` of each of the revisions `keys`, in that order."""
        query = sql.select(records.c.revision, records.c.data).where(
            records.c.revision.in_(keys), records.c.kind == kind
        )
        with self._database.connect() as connection:
            data_by_key = {row.revision: row.data for row in connection.execute(query)}
        return [data_by_key[key] for key in keys]

    def read_shared_record(self, kind: str, digest: str) -> bytes | None:
        """Return the record `kind` that was derived from all parts, if its inputs had the hash `digest`."""
        with self._database.connect() as connection:
            data: bytes | None = connection.scalar(
                sql.select(records.c.data).where(records.c.kind == f"{kind}:{digest}")
            )
        return data

    def store_shared_record(self, kind: str, digest: str, data: bytes) -> None:
        """Replace the record that `read_shared_record` reads, unless the catalogue is read-only.

        It is attached to the first revision, which always exists.
        """
        if self._database.is_read_only:
            return
        with self._database.begin_write() as connection:
            connection.execute(records.delete().where(records.c.kind.startswith(f"{kind}:")))
            first_key = connection.scalar(sql.select(sql.func.min(revisions.c.id)))
            connection.execute(
                records.insert().values(revision=first_key, kind=f"{kind}:{digest}", data=data)
            )

    def read_source_file(self, digest: str) -> StoredCadFile:
        """Return the stored CAD file with the key `digest`."""
        with self._database.connect() as connection:
            return StoredCadFile(
                *connection.execute(sources.select().where(sources.c.digest == digest)).one()
            )

    def store_parts(
        self,
        origin: str,
        source: StoredCadFile,
        limits_toml: str | None,
        components: Mapping[str, DerivedData],
        source_paths: Sequence[str],
        check_replacement: Callable[[list[PartRevision]], None],
    ) -> list[PartRevision]:
        """Store and return `components` as the current revisions for `origin`, replacing its parts.

        `check_replacement` is called with the previous parts under the write lock, and raises to abort.
        """
        component_by_name = {format_part_name(origin, component): component for component in components}
        with self._database.begin_write() as connection:
            previous_parts = _select_current_parts(
                connection, (revisions.c.origin == origin) | parts.c.name.in_(component_by_name)
            )
            for part in previous_parts:
                if part.origin != origin:
                    raise InputError(
                        f"The name {part.name} belongs to a part added as {part.origin}; rename one."
                    )
            check_replacement(previous_parts)
            unchanged_names = {
                part.name for part in previous_parts if is_added_from(part, source.digest, limits_toml)
            }
            _unlink_parts(
                connection, [part.name for part in previous_parts if part.name not in unchanged_names]
            )
            if not connection.scalar(sql.select(sql.exists().where(sources.c.digest == source.digest))):
                connection.execute(
                    sources.insert().values((source.digest, source.suffix, source.units, source.data))
                )
            for name in sorted(component_by_name.keys() - unchanged_names):
                provenance = {"origin": origin, "component": component_by_name[name], "source": source.digest}
                _insert_revision(
                    connection,
                    name,
                    components[component_by_name[name]],
                    {**provenance, "limits_toml": limits_toml},
                )
            keys = [part.key for part in _select_current_parts(connection, revisions.c.origin == origin)]
            self.set_source_paths(keys, source_paths)
            return _select_current_parts(connection, revisions.c.origin == origin)

    def store_limits(self, part: PartRevision, limits_toml: str) -> PartRevision:
        """Store and return a new current revision that is `part` with `limits_toml`, unless it has them.

        Raise `InputError` if `part` is no longer current.
        """
        with self._database.begin_write() as connection:
            is_named = parts.c.name == part.name
            if [current.key for current in _select_current_parts(connection, is_named)] != [part.key]:
                raise InputError(f"{part.name} was changed meanwhile; load it again and repeat the change.")
            if limits_toml != part.limits_toml:
                row = connection.execute(revisions.select().where(revisions.c.id == part.key)).one()
                record_rows = connection.execute(records.select().where(records.c.revision == part.key))
                data_by_kind = {record.kind: record.data for record in record_rows}
                derived = DerivedData(row.derived_version, json.loads(row.summary), data_by_kind)
                columns = {
                    key: getattr(row, key) for key in ("origin", "component", "source", "source_paths")
                }
                _unlink_parts(connection, [part.name])
                _insert_revision(connection, part.name, derived, columns | {"limits_toml": limits_toml})
            return _select_current_parts(connection, is_named)[0]

    def replace_derived(self, digest: str, components: Mapping[str, DerivedData]) -> None:
        """Replace the records of the current parts of the file `digest`, without creating revisions."""
        query = sql.select(revisions.c.id, revisions.c.name, revisions.c.component).join(parts)
        with self._database.begin_write() as connection:
            for key, name, component in connection.execute(query.where(revisions.c.source == digest)).all():
                if component not in components:
                    raise InputError(
                        f"The stored CAD of {name} no longer contains it; remove it and add it again."
                    )
                derived = components[component]
                connection.execute(
                    revisions.update()
                    .where(revisions.c.id == key)
                    .values(_serialise_derived_columns(derived))
                )
                connection.execute(records.delete().where(records.c.revision == key))
                _insert_records(connection, key, derived)
            _increment_generation(connection)

    def remove_part(self, name: str) -> bool:
        """Remove `name` from the current parts, keeping its revisions. Return False if it is absent."""
        with self._database.begin_write() as connection:
            if has_part := bool(_select_current_parts(connection, parts.c.name == name)):
                _unlink_parts(connection, [name])
        return has_part


def is_added_from(part: PartRevision, digest: str, limits_toml: str | None) -> bool:
    """Return whether `part` was added from the file and units of `digest`, with `limits_toml`."""
    current_digest = _format_digest(part.source_digest[:_HASH_LENGTH], part.source_suffix, part.stated_units)
    return (current_digest, part.limits_toml) == (digest, limits_toml)


def _dump_paths(source_paths: Sequence[str]) -> str | None:
    return json.dumps(list(source_paths)) if source_paths else None


def _select_current_parts(
    connection: sql.Connection, condition: sql.ColumnElement[bool]
) -> list[PartRevision]:
    """Return the current parts that satisfy `condition`, by name."""
    current_parts = map(_deserialise_part, connection.execute(_REVISION_QUERY.join(parts).where(condition)))
    return sorted(current_parts, key=lambda part: part.name)  # Databases collate differently.


def _deserialise_part(row: sql.Row[Any]) -> PartRevision:
    summary = json.loads(row.summary)
    return PartRevision(
        row.name,
        row.number,
        convert_to_utc(row.added_at),
        tuple(summary["extent_mm"]),
        summary["triangles"],
        summary["geons"],
        summary["components"],
        row.limits_toml,
        row.origin,
        row.source,
        row.derived_version,
        row.id,
        row.suffix,
        row.units,
        tuple(json.loads(row.source_paths or "[]")),
    )


def _unlink_parts(connection: sql.Connection, names: Sequence[str]) -> None:
    """Delete `names` from `parts`. Their revisions remain, for the history and for other stations."""
    connection.execute(parts.delete().where(parts.c.name.in_(names)))
    _increment_generation(connection)


def _increment_generation(connection: sql.Connection) -> None:
    connection.execute(generation.update().values(number=generation.c.number + 1))


def _insert_revision(
    connection: sql.Connection, name: str, derived: DerivedData, provenance: Mapping[str, Any]
) -> None:
    """Insert the next revision of `name`, with the columns `provenance`, and make it current."""
    last_number = connection.scalar(
        sql.select(sql.func.max(revisions.c.number)).where(revisions.c.name == name)
    )
    row = {"name": name, "number": (last_number or 0) + 1, "added_at": datetime.now(UTC), **provenance}
    key = connection.scalars(
        revisions.insert().values(row | _serialise_derived_columns(derived)).returning(revisions.c.id)
    ).one()
    _insert_records(connection, key, derived)
    connection.execute(parts.insert().values(name=name, revision=key))


def _serialise_derived_columns(derived: DerivedData) -> dict[str, Any]:
    return {"derived_version": derived.version, "summary": json.dumps(derived.summary)}


def _insert_records(connection: sql.Connection, key: int, derived: DerivedData) -> None:
    rows = [{"revision": key, "kind": kind, "data": data} for kind, data in derived.records.items()]
    connection.execute(records.insert(), rows)
