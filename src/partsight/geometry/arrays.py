"""Array type aliases, and serialisation of named arrays."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]
type Points = Floats  # (n, 3)
type Pose = Floats  # (4, 4), rigid and proper
type Arrays = Mapping[str, NDArray[Any]]

_COMPRESSION_LEVEL = 3  # The highest level of zlib's fast strategy.


def pack_arrays(arrays: Arrays) -> bytes:
    """Serialise numeric `arrays` as compressed safetensors, which cannot run code when loaded."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return zlib.compress(safetensors.numpy.save(contiguous), _COMPRESSION_LEVEL)


def unpack_arrays(data: bytes) -> dict[str, NDArray[Any]]:
    """Deserialise the named arrays in `data`, as written by `pack_arrays`."""
    return safetensors.numpy.load(zlib.decompress(data))
