"""The parameters that depend on error correction: its unused fraction, and modulation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from partsight.marks.array_types import Float64Array
from partsight.marks.codec.placement import get_block_layouts, get_codeword_module_indices, place_codewords
from partsight.marks.codec.reed_solomon import append_ecc_codewords
from partsight.marks.codec.sizes import SIZE_BY_SHAPE, SymbolSize
from partsight.marks.grading import scales
from partsight.marks.grading.quality import GradedParameter, Standard
from partsight.marks.grading.scales import compute_grades
from partsight.marks.mark import Mark


@dataclass(frozen=True, slots=True)
class EncodedSymbol:
    """The error-free symbol that a mark was meant to be."""

    size: SymbolSize
    modules: NDArray[np.bool_]
    blocks: tuple[NDArray[np.intp], ...]
    """Each Reed-Solomon block's indices in the codeword stream."""

    @classmethod
    def from_mark(cls, mark: Mark) -> EncodedSymbol:
        """Re-encode the corrected codewords of `mark`, in the block layout that its modules match."""
        assert mark.data_codewords is not None
        size, data = SIZE_BY_SHAPE[mark.size], np.frombuffer(mark.data_codewords, np.uint8)
        symbols = (
            cls(size, place_codewords(size, append_ecc_codewords(size, data, layout)), blocks)
            for layout, blocks in enumerate(get_block_layouts(size))
        )
        return max(symbols, key=lambda symbol: float(mark.soft_modules[symbol.modules].sum()))

    def compute_unused_correction(self, margins: Float64Array, min_margins: Float64Array) -> Float64Array:
        """Return the worst block's 1 - (2 * errors + erasures) / ECC codewords, for each of `min_margins`.

        A codeword is an error if one of its (rows, columns) `margins` is negative, and else an erasure if
        one is below the minimum. The result is negative where a block would not decode.
        """
        codeword_margins = self.compute_codeword_margins(margins)
        costs = [
            np.searchsorted(np.sort(codeword_margins[block]), min_margins)
            + np.count_nonzero(codeword_margins[block] < 0)
            for block in self.blocks
        ]
        return np.asarray(1 - np.max(costs, 0) * self.size.block_count / self.size.ecc_codeword_count)

    def compute_codeword_margins(self, margins: Float64Array) -> Float64Array:
        """Return the lowest of the (rows, columns) `margins` in each codeword."""
        return np.asarray(margins.take(get_codeword_module_indices(self.size)).min(1))


def grade_modulation(symbol: EncodedSymbol, margins: Float64Array, standard: Standard) -> GradedParameter:
    """Return the best level at which error correction absorbs the weaker codewords and still earns it.

    The value is the highest minimum of the (rows, columns) `margins` that earns that grade.
    """
    min_margins = np.unique(symbol.compute_codeword_margins(margins).clip(0))
    unused = symbol.compute_unused_correction(margins, min_margins)
    grades = np.minimum(
        compute_grades(min_margins, scales.MODULATION, standard),
        compute_grades(unused, scales.UNUSED_ERROR_CORRECTION, standard),
    )
    grade = float(grades.max())
    value = min_margins[grades == grade][-1] if grade else min_margins[0]
    return GradedParameter(min(float(value), 1.0), grade)
