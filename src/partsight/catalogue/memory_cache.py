"""The geon memories that have no stored index: the posterior, and the SARDSRN with its stored weights."""

import threading

from partsight.catalogue.part_store import PartListing, PartStore
from partsight.catalogue.record_cache import GEONS_KIND, RecordCache
from partsight.geometry.arrays import pack_arrays, unpack_arrays
from partsight.geons.geon import Decomposition
from partsight.geons.memory.factory import make_memory
from partsight.geons.memory.interface import GeonMemory

_SARDSRN_KIND = "sardsrn"


class MemoryCache:
    """The latest memory of each type for the parts of `store`. Thread-safe."""

    def __init__(self, store: PartStore, records: RecordCache) -> None:
        self._store, self._records = store, records
        self._memories: dict[str, tuple[PartListing, GeonMemory]] = {}
        self._lock = threading.Lock()

    def get_memory(self, name: str, parts: PartListing) -> GeonMemory:
        """Return the memory called `name` of `parts`. The posterior is updated with the new parts only."""
        from partsight.geons.memory.posterior import PosteriorMemory  # Deferred: it imports numba.

        with self._lock:
            cached_parts, memory = self._memories.get(name, (None, None))
            if memory is not None and cached_parts is parts:
                return memory
            if cached_parts is not None and isinstance(memory, PosteriorMemory):
                added = self._read_geons(parts, frozenset(cached_parts.fingerprints))
                memory = memory.copy_with_parts(parts.names, added)
            elif name == "sardsrn":
                memory = self._load_sardsrn(parts)
            else:
                memory = make_memory(name, self._read_geons(parts))
            self._memories[name] = parts, memory
            return memory

    def _load_sardsrn(self, parts: PartListing) -> GeonMemory:
        """Return the SARDSRN of `parts` from its stored weights, or train it and store them."""
        from partsight.geons.memory.sardsrn.memory import Sardsrn, check_part_count, compute_training_digest

        check_part_count(len(parts.keys))
        decompositions = self._read_geons(parts)
        digest = compute_training_digest(decompositions)
        if (data := self._store.read_shared_record(_SARDSRN_KIND, digest)) is not None:
            return Sardsrn(decompositions, stored=unpack_arrays(data))
        memory = Sardsrn(decompositions)
        self._store.store_shared_record(_SARDSRN_KIND, digest, pack_arrays(memory.to_arrays()))
        return memory

    def _read_geons(
        self, parts: PartListing, known: frozenset[str] = frozenset()
    ) -> dict[str, Decomposition]:
        """Return by name the geons of those `parts` whose fingerprints are not `known`."""
        indices = [index for index, fingerprint in enumerate(parts.fingerprints) if fingerprint not in known]
        decompositions = self._records.read_records([parts.keys[index] for index in indices], GEONS_KIND)
        return dict(zip((parts.names[index] for index in indices), decompositions, strict=True))
