"""The training set: each object's minimal identifying sequences, balanced, completed and corrupted."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints
from partsight.geons.memory.sardsrn.input_encoding import MAX_MILD_DISTANCE, NO_INPUT, ChannelEncoder
from partsight.geons.memory.sardsrn.lexicon import IMPOSSIBLE_STATE, Lexicon, Multiset, count_orderings

MIN_EPOCH_SEQUENCES = 512  # Fewer contain too few examples of errors.
MAX_EPOCH_STEPS = 14_000  # Limits training to a minute or two; a larger set is sampled.
GEONS_ONLY_FRACTION = 0.3  # Of the sequences: some observers report no connections.
CLEAN_FRACTION = 0.4  # Of the sequences; error-free input must stay exactly right.
# Of the steps of corrupted sequences. Without such examples, a severe error changes the network's state.
MILD_ERROR_FRACTION, SEVERE_ERROR_FRACTION = 0.2, 0.25
OUTLIER_REDRAW_COUNT = 2  # For an outlier near a known code. Some must remain: clutter can be any code.


@dataclass(frozen=True, slots=True, eq=False)
class ChannelDataset:
    """One channel's encoder and lexicon, and the code multiset of each part."""

    encoder: ChannelEncoder
    lexicon: Lexicon
    parts: Sequence[Multiset]


@dataclass(frozen=True, slots=True, eq=False)
class TrainingEpoch:
    """The input sequences of one epoch, with their target states and lengths."""

    observed: Ints  # (channels, steps, sequences) codes.
    trace_states: Ints  # The targets, of the same shape; negative where the channel has no input.
    lengths: Ints


@dataclass(frozen=True, slots=True)
class _SequencePrefix:
    """The multiset of `codes` in `channel` with which a training sequence of `part` starts."""

    part: int
    channel: int
    codes: Multiset


class SardsrnTrainingSet:
    """A sampler of training sequences. Orderings are drawn per epoch, because their number is factorial."""

    def __init__(self, channel_datasets: Sequence[ChannelDataset]) -> None:
        self._channel_datasets = channel_datasets
        minimal, shared = _list_minimal_prefixes(channel_datasets), _list_shared_prefixes(channel_datasets)
        rows = [_complete_sequence(prefix, channel_datasets) for prefix in minimal + shared]
        max_length = max(1, *map(len, rows))
        padded = np.array([row + [(0, NO_INPUT)] * (max_length - len(row)) for row in rows])
        self._channels, self._codes = padded[..., 0], padded[..., 1]
        self._prefix_lengths = np.array([len(prefix.codes) for prefix in minimal + shared])
        part_indices = np.array([prefix.part for prefix in minimal], int)
        orderings = np.array([count_orderings(prefix.codes) for prefix in minimal], float)
        sequences_per_part = np.bincount(part_indices, orderings, minlength=1)
        # Balancing: every part is presented as often as the one with the most sequences.
        self.sequence_count = int(sequences_per_part.sum())
        self.balanced_count = int(sequences_per_part.max()) * len(channel_datasets[0].parts)
        balanced = orderings / sequences_per_part[part_indices] / max(np.count_nonzero(sequences_per_part), 1)
        probabilities = np.concatenate([balanced, np.full(len(shared), 1 / len(shared))])
        self._probabilities = probabilities / probabilities.sum()

    def draw_epoch(self, rng: np.random.Generator) -> TrainingEpoch:
        """Draw the sequences of one epoch with `rng`, corrupt some, and compute their target states."""
        mean_length = max(float(self._probabilities @ np.count_nonzero(self._codes, axis=1)), 1)
        count = min(max(self.balanced_count, MIN_EPOCH_SEQUENCES), math.ceil(MAX_EPOCH_STEPS / mean_length))
        is_corrupted = rng.random(count) >= CLEAN_FRACTION
        channels, codes = _insert_outlier_steps(*self._draw_orderings(count, rng), is_corrupted, rng)
        observed, states = [], []
        for channel, channel_data in enumerate(self._channel_datasets):
            true_codes = np.where(channels == channel, codes, NO_INPUT).T
            observed.append(_corrupt_codes(true_codes, channel_data, is_corrupted, rng))
            states.append(
                np.where(
                    true_codes == NO_INPUT,
                    -1,
                    _compute_target_states(true_codes, observed[-1], channel_data.lexicon),
                )
            )
        return TrainingEpoch(np.array(observed), np.array(states), np.count_nonzero(codes, axis=1))

    def _draw_orderings(self, count: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """Return (count, steps) channels and codes: each row a shuffled prefix, then the shuffled rest."""
        rows = rng.choice(len(self._probabilities), count, p=self._probabilities)
        channels, codes = self._channels[rows], self._codes[rows]
        codes[(rng.random((count, 1)) < GEONS_ONLY_FRACTION) & (channels != 0)] = NO_INPUT
        keys = rng.random(codes.shape) + (np.arange(codes.shape[1]) >= self._prefix_lengths[rows, None])
        return _sort_steps(keys, channels, codes)


def _list_minimal_prefixes(channel_datasets: Sequence[ChannelDataset]) -> list[_SequencePrefix]:
    """Return the paper's minimal identifying multisets. A part contained in another has none.

    A truncated lexicon lacks those of some parts, so each part also gets an empty one.
    """
    return [
        _SequencePrefix(part, channel, codes)
        for channel, channel_data in enumerate(channel_datasets)
        for part, object_codes in enumerate(channel_data.parts)
        for codes in channel_data.lexicon.minimal[object_codes] + [()] * channel_data.lexicon.is_truncated
    ]


def _list_shared_prefixes(channel_datasets: Sequence[ChannelDataset]) -> list[_SequencePrefix]:
    """Return every intermediate state as a prefix, since a stream can start with ambiguous geons."""
    return [
        _SequencePrefix(channel_data.parts.index(channel_data.lexicon.objects[object_index]), channel, codes)
        for channel, channel_data in enumerate(channel_datasets)
        for codes, object_indices in channel_data.lexicon.shared.items()
        for object_index in object_indices
    ]


def _complete_sequence(
    prefix: _SequencePrefix, channel_datasets: Sequence[ChannelDataset]
) -> list[tuple[int, int]]:
    """Return the (channel, code) pairs of the whole part of `prefix`, starting with the prefix."""
    prefix_items = [(prefix.channel, code) for code in prefix.codes]
    part_items = [
        (channel, code)
        for channel, channel_data in enumerate(channel_datasets)
        for code in channel_data.parts[prefix.part]
    ]
    return prefix_items + list((Counter(part_items) - Counter(prefix_items)).elements())


def _insert_outlier_steps(
    channels: Ints, codes: Ints, is_corrupted: Bools, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Insert steps for severe errors where `is_corrupted`, each as the negated code of a nearby step."""
    selected = (rng.random(codes.shape) < SEVERE_ERROR_FRACTION) & (codes != NO_INPUT) & is_corrupted[:, None]
    steps = np.broadcast_to(np.arange(codes.shape[1]), codes.shape)
    keys = np.hstack([steps, steps + rng.uniform(-2, 2, codes.shape)])
    outliers = np.where(selected, -codes, NO_INPUT)
    return _sort_steps(keys, np.hstack([channels, channels]), np.hstack([codes, outliers]))


def _sort_steps(keys: Floats, channels: Ints, codes: Ints) -> tuple[Ints, Ints]:
    """Sort each row of `channels` and `codes` by `keys`, and move `NO_INPUT` steps last or trim them."""
    order = np.where(codes == NO_INPUT, np.inf, keys).argsort(axis=1)
    order = order[:, : max(1, np.count_nonzero(codes, axis=1).max())]
    return np.take_along_axis(channels, order, axis=1), np.take_along_axis(codes, order, axis=1)


def _corrupt_codes(
    true_codes: Ints, channel_data: ChannelDataset, is_corrupted: Bools, rng: np.random.Generator
) -> Ints:
    """Return (steps, sequences) `true_codes` with mild errors, and outliers for negative codes."""
    observed, severe = true_codes.copy(), true_codes < NO_INPUT
    mild = (rng.random(true_codes.shape) < MILD_ERROR_FRACTION) & (true_codes > NO_INPUT) & is_corrupted
    observed[mild] = channel_data.encoder.draw_mild_errors(true_codes[mild], rng)
    observed[severe] = _draw_outliers(-true_codes[severe], channel_data, rng)
    return observed


def _draw_outliers(codes: Ints, channel_data: ChannelDataset, rng: np.random.Generator) -> Ints:
    """Draw a severe error for each of `codes`, mostly beyond a mild error of every known code."""
    encoder = channel_data.encoder
    known_units = channel_data.encoder.encode_units(channel_data.lexicon.known_codes)
    outliers = encoder.draw_severe_errors(codes, rng)
    for _ in range(OUTLIER_REDRAW_COUNT):
        units = encoder.encode_units(outliers)
        distances = 2 * (units.sum(axis=1, keepdims=True) - units @ known_units.T)
        outliers = np.where(
            (distances <= MAX_MILD_DISTANCE).any(axis=1), encoder.draw_severe_errors(codes, rng), outliers
        )
    return outliers


def _compute_target_states(true_codes: Ints, observed: Ints, lexicon: Lexicon) -> Ints:
    """Return the target state after each step, correcting as few errors as make the stream possible.

    An error that gives the valid stream of some object is undetectable, so `observed` takes precedence over
    `true_codes`.
    """
    targets = lexicon.trace_states(observed)
    for codes in (observed, true_codes):
        states = lexicon.trace_states(np.where(true_codes < NO_INPUT, NO_INPUT, codes))
        targets = np.where(targets == IMPOSSIBLE_STATE, states, targets)
    return targets
