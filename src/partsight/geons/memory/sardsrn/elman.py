"""Elman's simple recurrent network, whose outputs are matched against the code vectors of lexicons."""

import math
from collections.abc import Sequence

import numpy as np

from partsight.geometry.arrays import Ints
from partsight.geons.memory.kernels import Float32Array

ADAM_BETA1, ADAM_BETA2 = 0.9, 0.99  # Adam's decay rates; the second is low, as training is short.


def match_codes(outputs: Float32Array, codes: Float32Array) -> Float32Array:
    """Return the (n, states) softmax of (n, units) `outputs` dotted with (states, units) `codes`."""
    scores = outputs @ codes.T
    scores -= scores.max(axis=1, keepdims=True)
    # The floor avoids slow subnormal arithmetic.
    np.exp(np.maximum(scores, -40, out=scores), out=scores)
    return np.asarray(scores / scores.sum(axis=1, keepdims=True))


class ElmanNetwork:
    """A recurrent layer of tanh units with one linear output per lexicon, trained with Adam."""

    def __init__(
        self, input_count: int, hidden_count: int, lexicons: Sequence[Float32Array], rng: np.random.Generator
    ):
        def draw_weights(rows: int, columns: int) -> Float32Array:
            """Return random (rows, columns) weights with variance 1 / `rows`."""
            return rng.standard_normal((rows, columns), np.float32) / math.sqrt(rows)

        self._lexicons = lexicons
        self._from_input = draw_weights(input_count, hidden_count)
        self._from_context = draw_weights(hidden_count, hidden_count)
        self._from_context /= 2
        self._bias = np.zeros(hidden_count, np.float32)
        self._to_outputs = [draw_weights(hidden_count, codes.shape[1]) for codes in lexicons]
        self.weights: list[Float32Array] = [
            self._from_input,
            self._from_context,
            self._bias,
            *self._to_outputs,
        ]
        self._moments = [np.zeros((2, *weights.shape), np.float32) for weights in self.weights]

    def make_initial_state(self, stream_count: int) -> Float32Array:
        """Return the zero (stream_count, hidden units) context."""
        return np.zeros((stream_count, len(self._bias)), np.float32)

    def advance_state(self, inputs: Float32Array, context: Float32Array) -> Float32Array:
        """Return the hidden state, which is the next context, for (n, input units) `inputs` and `context`."""
        return self._activate_hidden(inputs @ self._from_input, context)

    def predict_states(self, hidden: Float32Array, lexicon_index: int) -> Float32Array:
        """Return the (n, states) probabilities in one lexicon for n `hidden` states."""
        return match_codes(hidden @ self._to_outputs[lexicon_index], self._lexicons[lexicon_index])

    def train_batch(
        self, steps: Sequence[Float32Array], targets: Sequence[Ints], learning_rate: float
    ) -> None:
        """Apply one gradient update for a batch of sequences, sorted longest first.

        `steps` holds the (rows, input units) inputs of each time step. `targets` holds, for each lexicon, the
        expected state of every row of every step, negative if there is none. As in Elman's training, the
        context is treated as an input: there is no backpropagation through time.
        """
        inputs = np.concatenate(steps)
        hidden, contexts = self._run_forward(inputs, list(map(len, steps)))
        hidden_errors, output_gradients = np.zeros_like(hidden), []
        for lexicon_index, states in enumerate(targets):
            (supervised,) = np.nonzero(states >= 0)
            errors = self.predict_states(hidden[supervised], lexicon_index)
            errors[np.arange(len(supervised)), states[supervised]] -= 1
            output_errors = errors @ self._lexicons[lexicon_index]
            hidden_errors[supervised] += output_errors @ self._to_outputs[lexicon_index].T
            output_gradients.append(hidden[supervised].T @ output_errors)
        hidden_errors *= 1 - hidden * hidden
        gradients = [inputs.T @ hidden_errors, contexts.T @ hidden_errors, hidden_errors.sum(axis=0)]
        self._apply_adam_step(gradients + output_gradients, learning_rate)

    def _activate_hidden(self, input_activations: Float32Array, context: Float32Array) -> Float32Array:
        """Return the hidden state for the weighted `input_activations` and the previous `context`."""
        return np.asarray(np.tanh(input_activations + context @ self._from_context + self._bias))

    def _run_forward(
        self, inputs: Float32Array, row_counts: Sequence[int]
    ) -> tuple[Float32Array, Float32Array]:
        """Return the hidden state and context of each row of `inputs`, in time steps of `row_counts` rows."""
        contexts, hidden_states = [], [self.make_initial_state(row_counts[0])]
        for input_activations in np.split(inputs @ self._from_input, np.cumsum(row_counts[:-1], dtype=int)):
            contexts.append(hidden_states[-1][: len(input_activations)])
            hidden_states.append(self._activate_hidden(input_activations, contexts[-1]))
        return np.concatenate(hidden_states[1:]), np.concatenate(contexts)

    def _apply_adam_step(self, gradients: Sequence[Float32Array], learning_rate: float) -> None:
        """Update every weight array in place from its entry in `gradients`."""
        for weights, (mean, mean_square), gradient in zip(
            self.weights, self._moments, gradients, strict=True
        ):
            # Keeps the moments of inactive units from decaying into subnormal numbers.
            gradient += 1e-12
            mean += (1 - ADAM_BETA1) * (gradient - mean)
            mean_square += (1 - ADAM_BETA2) * (gradient * gradient - mean_square)
            weights -= learning_rate * mean / (np.sqrt(mean_square) + 1e-4)
