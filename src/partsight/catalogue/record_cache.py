"""Serialisation and caching of the records that are derived from each part: model, geons and arrays."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from compression import zstd
from functools import lru_cache
from itertools import batched
from typing import Any

import numpy as np
import safetensors.numpy

from partsight._threads import map_in_threads
from partsight.catalogue.part_store import PartRevision, PartStore
from partsight.geometry.arrays import Arrays
from partsight.geometry.model import Model
from partsight.geons.geon import Decomposition

_MODEL_KIND, GEONS_KIND = "model", "geons"
_MODEL_CACHE_SIZE = 64  # The candidates of a few queries; a mesh takes about a megabyte.
_RECORD_CACHE_SIZE = 1024  # Geons and arrays are much smaller than meshes.
_ZSTANDARD_MAGIC = b"\x28\xb5\x2f\xfd"  # No zlib header: its checksum would fail.
_PARTS_PER_QUERY = 500  # Both databases limit the number of parameters.


def pack_records(model: Model, geons: Decomposition, derived: dict[str, Arrays]) -> dict[str, bytes]:
    """Return the serialised records of a part by kind: its `model`, its `geons` and each of `derived`."""
    return {
        _MODEL_KIND: pack_array_record(model.to_arrays()),
        GEONS_KIND: zstd.compress(json.dumps(geons.as_dict()).encode()),
        **{kind: pack_array_record(arrays) for kind, arrays in derived.items()},
    }


def pack_array_record(arrays: Arrays) -> bytes:
    """Serialise `arrays` as safetensors in Zstandard, which decodes several times as fast as zlib."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return zstd.compress(safetensors.numpy.save(contiguous))


def decompress_record(record: bytes) -> bytes:
    """Return the content of `record`, which is in zlib's format if an earlier partsight stored it."""
    return zstd.decompress(record) if record.startswith(_ZSTANDARD_MAGIC) else zlib.decompress(record)


def unpack_array_record(record: bytes) -> Arrays:
    """Return the named arrays in `record`."""
    return safetensors.numpy.load(decompress_record(record))


def unpack_model(records: Mapping[str, bytes]) -> Model:
    """Return the model in the result of `packed_records`."""
    return Model.from_arrays(unpack_array_record(records[_MODEL_KIND]))


class RecordCache:
    """A thread-safe cache of decoded records. Equal parts have equal records, so no entry becomes stale."""

    def __init__(self, store: PartStore) -> None:
        def read_record(part: PartRevision, kind: str) -> bytes:
            return store.read_records([part.key], kind)[0]

        # Wrapped for each instance, so that the caches are freed with it.
        self._load_model = lru_cache(_MODEL_CACHE_SIZE)(
            lambda part: Model.from_arrays(unpack_array_record(read_record(part, _MODEL_KIND)))
        )
        self._load_geons = lru_cache(_RECORD_CACHE_SIZE)(
            lambda part: _unpack_decomposition(read_record(part, GEONS_KIND))
        )
        self._load_arrays = lru_cache(_RECORD_CACHE_SIZE)(
            lambda part, kind: unpack_array_record(read_record(part, kind))
        )
        self._store = store

    def get_model(self, part: PartRevision) -> Model:
        """Return the mesh and faces of `part`."""
        return self._load_model(part)

    def get_geons(self, part: PartRevision) -> Decomposition:
        """Return the geon decomposition of `part`."""
        return self._load_geons(part)

    def get_record(self, part: PartRevision, kind: str) -> Arrays:
        """Return the arrays in the record `kind` of `part`."""
        return self._load_arrays(part, kind)

    def read_records(self, keys: Sequence[int], kind: str) -> Iterator[Any]:
        """Yield the arrays or geons in the record `kind` of each of the revisions `keys`, without caching."""
        unpack_record = _unpack_decomposition if kind == GEONS_KIND else unpack_array_record
        for batch in batched(keys, _PARTS_PER_QUERY, strict=False):
            yield from map_in_threads(unpack_record, self._store.read_records(batch, kind))


def _unpack_decomposition(record: bytes) -> Decomposition:
    return Decomposition.from_dict(json.loads(decompress_record(record)))
