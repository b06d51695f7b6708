"""Symbol encoding through zint."""

import numpy as np
import zint
from numpy.typing import NDArray

from partsight.marks.codec.placement import get_codeword_module_indices
from partsight.marks.codec.sizes import SIZE_BY_SHAPE, SIZES


def write_symbol(
    payload: bytes | str, size: tuple[int, int] | None = None, *, fast: bool = False, **settings: object
) -> NDArray[np.bool_]:
    """Return the (rows, columns) modules that encode `payload`, in `size` or else the smallest square.

    `fast` chooses encodations by the standard's look-ahead heuristic, not for the fewest codewords.
    `settings` are attributes of `zint.Symbol`.
    """
    symbol = zint.Symbol()
    symbol.symbology = zint.Symbology.DATAMATRIX
    if size:
        symbol.option_2 = SIZES.index(SIZE_BY_SHAPE[size]) + 1
    else:
        symbol.option_3 = zint.DataMatrixOptions.SQUARE
    for name, value in settings.items():
        setattr(symbol, name, value)
    if fast:
        symbol.input_mode |= zint.InputMode.FAST
    symbol.encode(payload)

    return unpack_zint_modules(symbol)


def unpack_zint_modules(symbol: zint.Symbol) -> NDArray[np.bool_]:
    """Return the (rows, columns) modules of the encoded `symbol`, of any symbology."""
    packed = np.asarray(symbol.encoded_data)[: symbol.rows]
    return np.unpackbits(packed, axis=1, count=symbol.width, bitorder="little").astype(bool)


def extract_data_codewords(modules: NDArray[np.bool_]) -> bytes:
    """Return the data codewords of the error-free (rows, columns) `modules`."""
    size = SIZE_BY_SHAPE[len(modules), len(modules[0])]
    return np.packbits(
        modules.ravel()[get_codeword_module_indices(size)[: size.data_codeword_count]]
    ).tobytes()
