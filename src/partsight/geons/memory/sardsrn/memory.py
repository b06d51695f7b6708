"""The SARDSRN memory: training on a catalogue, and recall from streams of geons and connections."""

import hashlib
import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, cached_property

import numpy as np

from partsight.errors import InputError
from partsight.geometry.arrays import Arrays, Bools, Floats, Ints
from partsight.geons.geon import GEON_COUNT, ConnectionKind, Decomposition, Geon
from partsight.geons.memory.interface import DEFAULT_SIZING, Recall, Sizing, compute_log_miss_probabilities
from partsight.geons.memory.kernels import Float32Array
from partsight.geons.memory.sardsrn.elman import ElmanNetwork
from partsight.geons.memory.sardsrn.input_encoding import (
    CONNECTION_ENCODER,
    GEON_ENCODER,
    NO_INPUT,
    ChannelEncoder,
)
from partsight.geons.memory.sardsrn.lexicon import Lexicon, Multiset
from partsight.geons.memory.sardsrn.sardnet import Sardnet
from partsight.geons.memory.sardsrn.training_set import ChannelDataset, SardsrnTrainingSet, TrainingEpoch

VERSION = 1  # Increment when the network or its training changes, so that stored weights are not used.
EPOCH_COUNT = 200  # As in the paper.
STEPS_PER_BATCH = 450  # Tuned on `python -m benchmarks.memories --only paper`.
INITIAL_LEARNING_RATE = 0.01  # Tuned on the same experiment; it decays linearly to 0.
MAX_PART_COUNT = 200  # Each part gets too few training sequences beyond it.
MAX_REPEAT_COUNT = 8  # More holes of a grille would saturate the map.
CURRENT_INPUT_GAIN = 0.3  # Balances a geon's 15 active input units against its one map unit.
MAP_UNITS_PER_GEON = 2  # A repeated geon then has an exact unit too.
MIN_STATE_PROBABILITY = 0.6  # Severe errors give near ties, which must not change the state.
ENCODERS: tuple[ChannelEncoder, ChannelEncoder] = (GEON_ENCODER, CONNECTION_ENCODER)


class Sardsrn:
    """The memory of Léonard et al. for a fixed set of parts. It ignores sizes and connection counts."""

    def __init__(
        self,
        parts: Mapping[str, Decomposition],
        *,
        epochs: int = EPOCH_COUNT,
        seed: int = 0,
        stored: Arrays | None = None,
    ) -> None:
        """Train on `parts` for `epochs`, or take the `stored` result of `to_arrays` for the same parts."""
        check_part_count(len(parts))
        rng = np.random.default_rng(seed)
        self.names = tuple(parts)
        self.geon_counts = np.array([len(part.geons) for part in parts.values()], float)
        self._datasets = [_build_channel_dataset(encoder, list(parts.values()), rng) for encoder in ENCODERS]
        self.lexicons = [dataset.lexicon for dataset in self._datasets]
        self.maps = (
            [Sardnet(stored[f"map {channel}"]) for channel in range(len(ENCODERS))]
            if stored
            else [train_geon_map(), _train_connection_map(self._datasets[1].parts, rng)]
        )
        input_count = sum(sum(sardnet.weights.shape) for sardnet in self.maps)
        codes = [lexicon.codes for lexicon in self.lexicons]
        self.network = ElmanNetwork(input_count, _choose_hidden_unit_count(sum(map(len, codes))), codes, rng)
        if stored:
            for name, array in self.to_arrays().items():
                array[...] = stored[name]
            return
        logging.getLogger("partsight").info("Training the SARDSRN on %d parts.", len(parts))
        for learning_rate in np.linspace(INITIAL_LEARNING_RATE, 0, epochs, endpoint=False).tolist():
            self._train_epoch(self.training_set.draw_epoch(rng), learning_rate)

    @cached_property
    def training_set(self) -> SardsrnTrainingSet:
        return SardsrnTrainingSet(self._datasets)

    def to_arrays(self) -> Arrays:
        """Return the learnt and the random arrays, which are not copies."""
        groups = {
            "map": [sardnet.weights for sardnet in self.maps],
            "codes": [lexicon.codes for lexicon in self.lexicons],
            "weights": self.network.weights,
        }
        return {
            f"{name} {index}": array for name, arrays in groups.items() for index, array in enumerate(arrays)
        }

    def recall(self, sizing: Sizing = DEFAULT_SIZING) -> SardsrnRecall:
        """Start a query for a new object; `sizing` is ignored."""
        return SardsrnRecall(self)

    def encode_step(self, codes: Ints, active: Sequence[Bools]) -> Float32Array:
        """Update the maps' `active` masks with (channels, streams) `codes`; return the network's inputs."""
        inputs = []
        for encoder, sardnet, channel_codes, activations in zip(
            ENCODERS, self.maps, codes, active, strict=True
        ):
            current = encoder.encode_units(channel_codes)
            sardnet.activate_units(activations[: len(channel_codes)], current)
            inputs += [CURRENT_INPUT_GAIN * current, activations[: len(channel_codes)]]
        return np.concatenate(inputs, axis=1, dtype=np.float32)

    def _train_epoch(self, epoch: TrainingEpoch, learning_rate: float) -> None:
        """Train the network on `epoch`, with every nth of its length-sorted sequences as one batch."""
        order = np.argsort(-epoch.lengths, kind="stable")
        observed, states = epoch.observed[..., order], epoch.trace_states[..., order]
        row_counts = [int((epoch.lengths > step).sum()) for step in range(observed.shape[1])]
        active = [sardnet.make_activations(len(order)) for sardnet in self.maps]
        steps = [
            self.encode_step(observed[:, step, :row_count], active)
            for step, row_count in enumerate(row_counts)
        ]
        batch_count = math.ceil(sum(row_counts) / STEPS_PER_BATCH)
        for batch in range(min(batch_count, row_counts[0])):
            targets = [
                states[:, step, batch:row_count:batch_count] for step, row_count in enumerate(row_counts)
            ]
            inputs = [rows[batch::batch_count] for rows in steps if len(rows) > batch]
            self.network.train_batch(inputs, list(np.concatenate(targets, axis=1)), learning_rate)


class SardsrnRecall(Recall):
    """A query that feeds one observation at a time through a trained SARDSRN."""

    def __init__(self, memory: Sardsrn) -> None:
        super().__init__(memory.names)
        self._memory = memory
        self._active = [sardnet.make_activations(1) for sardnet in memory.maps]
        self._activate_hidden = memory.network.make_initial_state(1)
        self._observed_counts: list[Counter[int]] = [Counter(), Counter()]
        self._state_probabilities = [
            np.eye(1, len(lexicon.codes), dtype=np.float32)[0] for lexicon in memory.lexicons
        ]
        self._finished = False
        self._state = 0

    @property
    def state(self) -> Multiset:
        """The geon numbers of the current lexicon state: a shared multiset, or a whole object."""
        return self._memory.lexicons[0].get_multiset(self._state)

    def observe(self, geon: Geon) -> None:
        """Feed the number of `geon` to the network, and update `state` if the output is unambiguous."""
        self._feed_code(0, geon.number)
        if self._state_probabilities[0].max() >= MIN_STATE_PROBABILITY:
            self._state = int(self._state_probabilities[0].argmax())

    def connect(self, first: Geon, second: Geon, kind: ConnectionKind) -> None:
        """Feed a connection of `kind` between `first` and `second` to the network."""
        self._feed_code(1, CONNECTION_ENCODER.encode_connection(first.number, second.number, kind))

    def finish(self) -> None:
        """Declare that the whole object was observed."""
        self._finished = True

    def compute_log_likelihoods(self) -> Floats:
        """Return each part's log ratio to a uniform prior; the network has no model of unknown parts."""
        return np.asarray(np.log(np.maximum(self.probabilities() * (len(self.names) + 1), 1e-6)))

    def probabilities(self) -> Floats:
        """Return each part's probability, as the normalised product over both channels."""
        channels = zip(self._memory.lexicons, self._state_probabilities, strict=True)
        scores = np.prod(
            [
                lexicon.compute_part_probabilities(state_probabilities)
                for lexicon, state_probabilities in channels
            ],
            axis=0,
        )
        if self._finished:
            scores[:-1] *= np.exp(
                compute_log_miss_probabilities(self._memory.geon_counts, self._observed_counts[0].total())
            )
        return np.asarray(scores[:-1] / scores.sum())

    def _feed_code(self, channel: int, code: int) -> None:
        """Advance the network by `code` in `channel`, unless it has occurred `MAX_REPEAT_COUNT` times."""
        self._observed_counts[channel][code] += 1
        if self._observed_counts[channel][code] > MAX_REPEAT_COUNT:
            return
        codes = np.full((len(ENCODERS), 1), NO_INPUT)
        codes[channel] = code
        network = self._memory.network
        self._activate_hidden = network.advance_state(
            self._memory.encode_step(codes, self._active), self._activate_hidden
        )
        self._state_probabilities[channel] = network.predict_states(self._activate_hidden, channel)[0]


def check_part_count(part_count: int) -> None:
    """Raise `InputError` unless a SARDSRN can learn `part_count` parts."""
    if not 0 < part_count <= MAX_PART_COUNT:
        raise InputError(
            f"The SARDSRN supports 1 to {MAX_PART_COUNT} parts, not {part_count}. "
            "Use the structural memory, which is the default."
        )


def compute_training_digest(parts: Mapping[str, Decomposition]) -> str:
    """Return a hash of all that a network learns from `parts`: their codes and order, but not their names."""
    codes = [[sorted(encoder.list_codes(part)) for encoder in ENCODERS] for part in parts.values()]
    return hashlib.sha256(repr((VERSION, codes)).encode()).hexdigest()


def _build_channel_dataset(
    encoder: ChannelEncoder, parts: Sequence[Decomposition], rng: np.random.Generator
) -> ChannelDataset:
    """Encode `parts` as multisets with `encoder`, capping repeats, and build their lexicon."""
    counts = [sorted(Counter(encoder.list_codes(part)).items()) for part in parts]
    multisets = [
        tuple(code for code, count in part for _ in range(min(count, MAX_REPEAT_COUNT))) for part in counts
    ]
    return ChannelDataset(encoder, Lexicon(multisets, rng), multisets)


@cache
def train_geon_map() -> Sardnet:
    """Return the map of all 72 geons, which is independent of the catalogue and cached."""
    numbers = np.arange(1, GEON_COUNT + 1).repeat(MAP_UNITS_PER_GEON)
    return Sardnet.from_inputs(GEON_ENCODER.encode_units(numbers), np.random.default_rng(0))


def _train_connection_map(parts: Sequence[Multiset], rng: np.random.Generator) -> Sardnet:
    """Return a map of the connections in `parts`; all possible connections would need 13,140 units."""
    max_counts: Counter[int] = Counter()
    for part in parts:
        max_counts |= Counter(part)
    return Sardnet.from_inputs(
        CONNECTION_ENCODER.encode_units(np.array(list(max_counts.elements()), int)), rng
    )


def _choose_hidden_unit_count(state_count: int) -> int:
    """Return the hidden layer's size for lexicons with `state_count` states in total."""
    return 80 + 5 * math.isqrt(state_count)
