"""The time limit of one read."""

import math
from collections.abc import Iterator
from time import perf_counter


class Deadline:
    """A deadline that admits another step while there is time for one as long as the longest so far."""

    def __init__(self, deadline_ms: float | None) -> None:
        self._last_check = perf_counter()
        self._end_time = self._last_check + (math.inf if deadline_ms is None else deadline_ms / 1000)
        self._longest_step = 0.0

    def get_remaining_seconds(self) -> float:
        """Return the time until the deadline: infinite if there is none."""
        return self._end_time - perf_counter()

    def admit_step(self) -> bool:
        """Record the duration of the last step, and return whether another fits before the deadline."""
        if self._end_time == math.inf:
            return True
        now = perf_counter()
        self._longest_step, self._last_check = max(self._longest_step, now - self._last_check), now
        return now + self._longest_step < self._end_time

    def iterate_until_expiry[S](self, steps: Iterator[S]) -> Iterator[S]:
        """Yield from the lazy `steps` for as long as another step fits."""
        while self.admit_step() and (result := next(steps, None)) is not None:
            yield result


NO_DEADLINE = Deadline(None)
"""It keeps no state, so reads share it."""
