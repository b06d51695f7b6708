"""The geons of one object as a sensor observed them, with what a memory needs to compare them."""

from dataclasses import dataclass

from partsight.geons.geon import Decomposition
from partsight.geons.memory.interface import Envelope, GeonMemory, Recall, Sizing


@dataclass(frozen=True, slots=True)
class GeonObservation:
    """A `decomposition` and its `envelope`, whose lengths are in pixels unless `sizing.scale_known`."""

    decomposition: Decomposition
    envelope: Envelope
    sizing: Sizing

    def start_recall(self, memory: GeonMemory) -> Recall:
        """Return a recall of `memory` that has observed the envelope, but no geon yet."""
        recall = memory.recall(self.sizing)
        recall.observe_envelope(self.envelope)
        return recall

    def run_recall(self, memory: GeonMemory) -> Recall:
        """Return a recall of `memory` that has observed everything."""
        recall = self.start_recall(memory)
        recall.observe_all(self.decomposition)
        return recall
