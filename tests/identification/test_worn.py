"""Worn marks: symbols written by zint, damaged, and matched against a register."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from partsight.identification.worn import alignment_hypotheses, payload_buckets
from partsight.identification.worn.batch_encoder import ASCII, SINGLE_DIGITS, EncodationPlan, encode_payloads
from partsight.identification.worn.encodation_plans import enumerate_encodation_plans
from partsight.identification.worn.index import WornIndex
from partsight.identification.worn.module_likelihoods import compute_soft_bits
from partsight.marks.codec.encodation import LATCHES, decode_codewords
from partsight.marks.codec.placement import get_codeword_module_indices, get_fixed_pattern, place_codewords
from partsight.marks.codec.reed_solomon import append_ecc_codewords
from partsight.marks.codec.sizes import SIZE_BY_SHAPE
from partsight.marks.writing import extract_data_codewords, write_symbol
from tests.generators.worn import (
    FORMATS,
    build_series,
    generate_payloads,
    simulate_worn_modules,
    write_marked_symbol,
)
from tests.marks.test_encodation import payloads


def convert_to_row(payload):
    return np.frombuffer(payload, np.uint8)[None]


def get_matched_text(match):
    return match and match.message and match.message.text


@pytest.fixture(scope="module")
def sequential_register():
    registered, unregistered = generate_payloads("counted", 8, 180, np.random.default_rng(0))
    return WornIndex(build_series(registered)), registered, unregistered


@given(payloads, st.data(), st.booleans(), st.booleans(), st.integers(0, 3))
def test_encoded_payload_decodes_unchanged(payload, data, fnc1, alternative_ending, spare_capacity):
    choices = data.draw(st.lists(st.sampled_from([ASCII, SINGLE_DIGITS, *LATCHES]), min_size=1, max_size=3))
    latches = bytes(choices[position * len(choices) // len(payload)] for position in range(len(payload)))
    plan = EncodationPlan(latches, b"\xe8" if fnc1 else b"", fnc1=fnc1, alternative_ending=alternative_ending)
    min_capacity = next(
        capacity
        for capacity in range(1, 400)
        if encode_payloads(convert_to_row(payload), plan, capacity)[1][0]
    )
    codewords, fits = encode_payloads(convert_to_row(payload), plan, min_capacity + spare_capacity)
    assert not fits[0] or decode_codewords(codewords.tobytes()).data == payload
    assert fits[0] or spare_capacity


@pytest.mark.parametrize("fast", [False, True])
def test_encodation_plans_include_zint_output(fast):
    rng, reproduced_count = np.random.default_rng(1), 0
    alphabets = [b"0123456789", b"ABCDEFGH0123", b"abcdefgh01", b"AB-./12"]
    for _ in range(100):
        payload = bytes(
            byte for kind in rng.integers(4, size=3) for byte in rng.choice(list(alphabets[kind]), 7)
        )
        codewords = extract_data_codewords(write_symbol(payload, fast=fast))
        plans = enumerate_encodation_plans(convert_to_row(payload))
        reproduced_count += any(
            encode_payloads(convert_to_row(payload), plan, len(codewords))[0].tobytes() == codewords
            for plan in plans
        )
    assert reproduced_count >= 98


def test_alignment_score_sums_border_and_quiet_zone():
    size, modules = SIZE_BY_SHAPE[12, 26], write_symbol("1", (12, 26))
    soft_modules = np.pad(np.where(modules, 1, -1), ((2, 5), (3, 3)), constant_values=-1).astype(np.float32)
    soft_bits = compute_soft_bits(soft_modules)[1:15, 2:30]
    border = np.pad(
        get_fixed_pattern(size) * alignment_hypotheses.BORDER_RELIABILITY,
        1,
        constant_values=-alignment_hypotheses.QUIET_ZONE_RELIABILITY,
    )
    border[::13, ::27] = 0
    excess_score = np.log1p(border * soft_bits).sum() - alignment_hypotheses.BORDER_SCORE_KNEE
    (alignments,) = alignment_hypotheses.find_alignment_hypotheses(np.rot90(soft_modules), {size: 0.0})
    assert alignments.scores[0] == pytest.approx(
        alignment_hypotheses.BORDER_SCORE_KNEE + alignment_hypotheses.SLOPE_ABOVE_KNEE * excess_score, 1e-4
    )
    assert np.array_equal(alignments.codewords[0] > 0, modules.ravel()[get_codeword_module_indices(size)])


def test_match_ignores_texture_and_part_corner(sequential_register):
    index, registered, _ = sequential_register
    rng, payload = np.random.default_rng(10), next(iter(registered))
    soft_modules = rng.normal(0, 0.8, (60, 60)).astype(np.float32)
    soft_modules[6:54, 6:54] = -1
    soft_modules[8:52, 8] = soft_modules[51, 8:52] = 1
    mark = simulate_worn_modules(write_symbol(payload), 0.4, rng)
    soft_modules[12:, 12:][: len(mark), : len(mark[0])] = mark
    assert get_matched_text(index.match(soft_modules)) == payload


@pytest.mark.parametrize("payload_format", FORMATS)
def test_match_returns_registered_serials_and_never_siblings(payload_format):
    rng = np.random.default_rng(2)
    registered, unregistered = generate_payloads(payload_format, 8, 180, rng)
    index, correct_count, correct_part_count = WornIndex(build_series(registered)), 0, 0
    for case in range(24):
        payload, sibling = (
            str(rng.choice(list(payloads_of_kind))) for payloads_of_kind in (registered, unregistered)
        )
        lost_fraction = (0.25, 0.4, 0.55)[case % 3]
        text = get_matched_text(
            index.match(
                simulate_worn_modules(write_marked_symbol(payload, payload_format, rng), lost_fraction, rng)
            )
        )
        assert text in (payload, None)
        correct_count += text == payload
        match = index.match(
            simulate_worn_modules(write_marked_symbol(sibling, payload_format, rng), lost_fraction, rng)
        )
        assert get_matched_text(match) is None
        correct_part_count += bool(match) and match.candidates[0].part == unregistered[sibling]
    assert correct_count >= 20
    assert correct_part_count >= 21


def test_sibling_without_ecc_modules_gets_no_serial():
    """The sibling's data fit one registered payload far better than the family, which proves nothing."""
    registered, unregistered = generate_payloads("scattered", 2, 200, np.random.default_rng(3))
    index, sibling, size = (
        WornIndex(build_series(registered)),
        next(iter(unregistered)),
        SIZE_BY_SHAPE[16, 16],
    )
    soft_modules = np.where(write_symbol(sibling), 1, -1).astype(np.float32)
    soft_modules.flat[get_codeword_module_indices(size)[10:]] = 0
    match = index.match(np.pad(soft_modules, 4, constant_values=-1))
    assert (match.message, match.candidates[0].part) == (None, unregistered[sibling])


@pytest.mark.parametrize("shape", [(20, 20), (32, 32), (16, 36)])
@pytest.mark.parametrize("latch", [ASCII, SINGLE_DIGITS, *LATCHES])
def test_match_accepts_any_encodation_and_size(sequential_register, latch, shape):
    index, registered, _ = sequential_register
    payload, size = list(registered)[777], SIZE_BY_SHAPE[shape]
    codewords, fits = encode_payloads(
        convert_to_row(payload.encode()),
        EncodationPlan(bytes([latch]) * len(payload)),
        size.data_codeword_count,
    )
    symbol = place_codewords(size, append_ecc_codewords(size, codewords[0]))
    assert fits[0]
    assert (
        get_matched_text(index.match(simulate_worn_modules(symbol, 0.35, np.random.default_rng(4))))
        == payload
    )


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_match_accepts_accented_payloads(encoding):
    index = WornIndex(build_series({f"Bügel-{serial}": "bügel" for serial in range(1000, 1100)}))
    soft_modules = simulate_worn_modules(
        write_symbol("Bügel-1042".encode(encoding), (18, 18)), 0.3, np.random.default_rng(5)
    )
    assert get_matched_text(index.match(soft_modules)) == "Bügel-1042"


def test_match_accepts_inverted_polarity(sequential_register):
    index, registered, _ = sequential_register
    payload = next(iter(registered))
    assert (
        get_matched_text(
            index.match(-simulate_worn_modules(write_symbol(payload), 0.3, np.random.default_rng(6)))
        )
        == payload
    )


def test_match_handles_shared_and_split_buckets(monkeypatch):
    monkeypatch.setattr(payload_buckets, "MAX_BUCKET_COUNT", 3)
    monkeypatch.setattr(payload_buckets, "MAX_BUCKET_SIZE", 100)
    rng = np.random.default_rng(7)
    registered, _ = generate_payloads("counted", 12, 45, rng)
    index = WornIndex(build_series(registered))
    for payload in list(registered)[::60]:
        match = index.match(simulate_worn_modules(write_symbol(payload), 0.25, rng))
        assert (get_matched_text(match), match.candidates[0].part) == (payload, registered[payload])


def test_unregistered_part_in_same_format_is_not_matched(sequential_register):
    rng = np.random.default_rng(8)
    other_part_payloads = generate_payloads("counted", 20, 1, rng)[0]
    matches = [
        sequential_register[0].match(simulate_worn_modules(write_symbol(payload), 0.25, rng))
        for payload in other_part_payloads
    ]
    assert not any(map(get_matched_text, matches))
    assert sum(match.candidates[0].probability > 0.5 for match in matches if match) <= 3


def test_texture_uniform_grids_and_empty_register_match_nothing(sequential_register):
    rng = np.random.default_rng(9)
    grids = [
        rng.normal(size=(30, 90)),
        np.zeros((20, 20)),
        np.ones((1, 40)),
        np.indices((24, 24))[0] % 2 - 0.5,
    ]
    assert [sequential_register[0].match(grid.astype(np.float32)) for grid in grids] == [None] * 4
    assert WornIndex([]).match(simulate_worn_modules(write_symbol("P1"), 0.2, rng)) is None
