"""The entry point of the Data Matrix reader."""

from dataclasses import replace
from functools import cache

import numpy as np

from partsight.errors import InputError
from partsight.marks.array_types import GreyImage
from partsight.marks.codec.placement import place_codewords
from partsight.marks.codec.sizes import MAX_CODEWORDS, SIZE_BY_SHAPE
from partsight.marks.codec.soft_decoder import build_decode_result
from partsight.marks.deadline import NO_DEADLINE, Deadline
from partsight.marks.detection.border.border_decoding import build_hypotheses
from partsight.marks.detection.candidates.candidate_classifier import load_weights
from partsight.marks.detection.candidates.candidate_regions import CandidateRegion, CandidateRegions
from partsight.marks.detection.candidates.corner_density import scan_pyramid
from partsight.marks.detection.candidates.pyramid import Pyramid
from partsight.marks.detection.first_candidate import try_first_candidate
from partsight.marks.detection.search import SymbolSearch
from partsight.marks.mark import LocatedSymbol, ReadResult
from partsight.marks.result_builder import (
    build_decoded_symbols,
    build_mark,
    find_symbol_fragments,
    find_unread_symbols,
)

MIN_IMAGE_SIDE_PX = 8  # An 8 x 18 symbol at one pixel per module.
# A smaller image can hold only one-pixel modules, which are too thin to trace.
UPSAMPLE_BELOW_PX = 16


def read_image(grey: GreyImage, *, count: int | None = None, deadline_ms: float | None = None) -> ReadResult:
    """Read the Data Matrix symbols in the (height, width) uint8 image `grey`.

    With `count`, search at full effort until that many marks are read, then return at once. With
    `deadline_ms`, return the marks that were read by then.
    """
    if grey.ndim != 2 or grey.dtype.char != "B":
        raise InputError(f"Expected a 2-D uint8 image, got {grey.dtype} of shape {grey.shape}.")
    if (side_px := min(grey.shape)) < UPSAMPLE_BELOW_PX:
        if side_px < MIN_IMAGE_SIDE_PX:
            return ReadResult()
        return _halve_coordinates(
            read_image(grey.repeat(2, 0).repeat(2, 1), count=count, deadline_ms=deadline_ms)
        )
    deadline = NO_DEADLINE
    if deadline_ms is not None:
        _load_kernels()
        deadline = Deadline(deadline_ms)
    pyramid, data = Pyramid(grey), np.empty(MAX_CODEWORDS, np.uint8)
    if (table := scan_pyramid(pyramid, deadline.admit_step)) is None:
        return ReadResult()
    candidate, level, attempts, is_conclusive = try_first_candidate(
        pyramid.image, pyramid.levels, load_weights(), table, min(int(count or 0), 2), data
    )
    if is_conclusive:
        corrected, grid, soft_modules, _, _, _, level_difference = attempts[-1]
        if (decoded := build_decode_result(data, corrected)) and decoded.message:
            return ReadResult((build_mark(decoded, grid, 1 << level, soft_modules, level_difference),))
    search = SymbolSearch(CandidateRegions(pyramid, table), count, deadline)
    search.run(CandidateRegion(*candidate), build_hypotheses(pyramid[level], 1 << level, attempts, data))
    return _collect_results(search, deadline)


def _collect_results(search: SymbolSearch, deadline: Deadline) -> ReadResult:
    """Return the marks of the finished `search`, and its failures as far as `deadline` allows."""
    marks, invalid = build_decoded_symbols(search.decoded_hypotheses)
    if search.is_cut_short:
        return ReadResult(marks)
    iterate = deadline.iterate_until_expiry
    failures = find_unread_symbols(
        search.failed_hypotheses, search.blurred_hypotheses, search.decoded_regions
    )
    unread = (*invalid, *iterate(failures))
    if not search.tracked_grids:
        return ReadResult(marks, unread)
    fragments = find_symbol_fragments(search.tracked_grids, search.decoded_regions)
    return ReadResult(marks, unread, tuple(iterate(fragments)))


def _halve_coordinates(reading: ReadResult) -> ReadResult:
    """Return `reading`, of an image upsampled by 2, in the pixels of the original."""

    def halve_symbol[S: LocatedSymbol](symbol: S) -> S:
        """Return `symbol` with its corners and pitch halved."""
        a, b, c, d = ((x / 2, y / 2) for x, y in symbol.corners)
        return replace(symbol, corners=(a, b, c, d), pixels_per_module=symbol.pixels_per_module / 2)

    marks = (
        replace(halve_symbol(mark), module_centres=mark.module_centres / 2)
        for mark in reading.marks
        if mark.module_centres is not None  # Only other symbologies lack them.
    )
    return ReadResult(tuple(marks), tuple(map(halve_symbol, reading.unread)))


@cache
def _load_kernels() -> None:
    """Read a valid, a corrupted and a cut symbol, so that loading kernels does not count in a deadline."""
    size, codewords = SIZE_BY_SHAPE[10, 10], np.array([142, 164, 186, 114, 25, 5, 88, 102], np.uint8)
    valid = place_codewords(size, codewords)
    for symbol in (valid, place_codewords(size, codewords[::-1]), valid[:-2, 2:]):
        read_image(np.where(np.pad(symbol, 3), np.uint8(0), np.uint8(200)).repeat(4, 0).repeat(4, 1), count=1)
