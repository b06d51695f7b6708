"""Sizes, placement and Reed-Solomon coding, against zint."""

import numpy as np
import pytest
import zint

from partsight.marks.codec.placement import get_codeword_module_indices, place_codewords
from partsight.marks.codec.reed_solomon import append_ecc_codewords, compute_syndromes, correct_codewords
from partsight.marks.codec.sizes import SIZE_BY_SHAPE, SIZES, SymbolSize
from tests.generators.marks import encode_symbol


def correct_block(codewords, ecc_count, erased):
    workspace, corrected = np.zeros((5, ecc_count + 1), np.uint8), codewords.copy()
    compute_syndromes(codewords, workspace)
    return (
        corrected if correct_codewords(corrected, erased, workspace, np.empty_like(codewords)) >= 0 else None
    )


def reencode_symbol(modules: np.ndarray, size: SymbolSize, layout: int = 0) -> np.ndarray:
    data = np.packbits(modules.ravel()[get_codeword_module_indices(size)])[: size.data_codeword_count]
    return place_codewords(size, append_ecc_codewords(size, data, layout))


@pytest.mark.parametrize("size", SIZES, ids=lambda size: f"{size.rows}x{size.columns}")
def test_fixed_pattern_and_ecc_codewords_match_zint(size: SymbolSize) -> None:
    digits = "".join(map(str, np.random.default_rng(0).integers(10, size=2 * size.data_codeword_count)))
    modules = encode_symbol(digits, (size.rows, size.columns))
    assert np.array_equal(reencode_symbol(modules, size), modules)


def test_second_interleaving_of_largest_size_matches_zint() -> None:
    modules = encode_symbol("0123456789" * 300, (144, 144), option_3=zint.DataMatrixOptions.ISO_144)
    assert np.array_equal(reencode_symbol(modules, SIZE_BY_SHAPE[144, 144], layout=1), modules)
    assert not np.array_equal(reencode_symbol(modules, SIZE_BY_SHAPE[144, 144], layout=0), modules)


@pytest.mark.parametrize("shape", [(10, 10), (20, 20), (8, 32), (48, 48)])
def test_correct_codewords_recovers_errors_and_erasures_up_to_capacity(shape: tuple[int, int]) -> None:
    rng, size = np.random.default_rng(1), SIZE_BY_SHAPE[shape]
    for erasures in range(size.ecc_codeword_count + 1):
        sent = append_ecc_codewords(size, rng.integers(256, size=size.data_codeword_count, dtype=np.uint8))
        error_indices = rng.permutation(size.codeword_count)[
            : erasures + (size.ecc_codeword_count - erasures) // 2
        ]
        received = sent.copy()
        received[error_indices] ^= rng.integers(1, 256, len(error_indices), np.uint8)
        assert np.array_equal(
            correct_block(received, size.ecc_codeword_count, error_indices[:erasures]), sent
        )


def test_correct_codewords_rejects_random_input() -> None:
    rng = np.random.default_rng(2)
    for _ in range(200):
        assert correct_block(rng.integers(256, size=40, dtype=np.uint8), 18, np.empty(0, np.intp)) is None
