"""Construction of a geon memory by name."""

from collections.abc import Mapping
from typing import get_args

from partsight.errors import InputError
from partsight.geons.geon import Decomposition
from partsight.geons.memory.interface import GeonMemory, MemoryName
from partsight.geons.memory.structural.memory import StructuralMemory


def make_memory(name: str, parts: Mapping[str, Decomposition]) -> GeonMemory:
    """Build the memory called `name`, a `MemoryName`, for `parts`, keeping their order."""
    if name == "structural":
        return StructuralMemory.from_parts(parts)
    if name == "posterior":
        from partsight.geons.memory.posterior import PosteriorMemory  # Deferred: it imports numba.

        return PosteriorMemory(parts)
    if name == "sardsrn":
        from partsight.geons.memory.sardsrn.memory import Sardsrn

        return Sardsrn(parts)
    raise InputError(f"There is no memory called {name!r}; use {' or '.join(get_args(MemoryName))}.")
