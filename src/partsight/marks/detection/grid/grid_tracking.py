"""Grid-based detection: estimate the phase of the module grid near a candidate, and track it outwards.

It needs no finder pattern or quiet zone, and handles dots and dents as well as squares.
"""

import math
from typing import NamedTuple

from partsight.marks.array_types import GreyImage, SamplingGrid
from partsight.marks.detection.candidates.pyramid import Pyramid
from partsight.marks.detection.grid.cubic_tracking import track_grid_with_cubic
from partsight.marks.detection.grid.grid_phase import (
    SQUARE_MODULE_CARRIERS,
    CarrierModel,
    PhaseEstimate,
    estimate_grid_phase,
)
from partsight.marks.detection.grid.local_tracking import track_grid_locally
from partsight.marks.detection.grid.spectrum import GridBasis

# A grid is tracked on the coarsest level on which a module is this wide.
MIN_TRACKING_PITCH_PX = 3.0
# A logistic model of whether a grid hypothesis is a symbol's: the odds are a product of powers of its
# features. The values are the output of `python -m benchmarks.marks_grid_prior`.
EVEN_COHERENCE, EVEN_CENTRING = 5.8, 0.135  # A square grid with these has even odds.
ODDS_EXPONENTS = (1.8, 1.2, 4.1, 2.5)  # In the order of `GridHypothesis.features`.
CONFIDENT_GRID_PROBABILITY = 0.3  # Above it a grid is taken for a code, not a texture.
# A larger field of dots of lower probability is a texture, and slow to track.
MAX_UNCERTAIN_DOTS = 40**2
# Clean modules give 0.3; texture that is tracked by chance gives about this.
MIN_PHASE_AGREEMENT = 0.11


class TrackerOptions(NamedTuple):
    """Parameters of grid tracking."""

    miss_limit: int = 3
    """The number of consecutive weak lines that ends tracking on one side."""
    stiffness: float = 1.0
    gain: float = 1.0
    """Above 1, low-contrast modules weigh nearly as much as high-contrast ones."""
    use_local_model: bool = False


class TrackedGrid(NamedTuple):
    """A sampling grid that extends a few lines beyond its carrier, on the pyramid level `image`."""

    image: GreyImage
    scale: int
    grid: SamplingGrid
    carrier_model: CarrierModel
    mean_level: float
    phase_agreement: float


class GridHypothesis(NamedTuple):
    """A grid basis and its phase estimate, on the pyramid level `image` that suits its pitch."""

    image: GreyImage
    scale: int
    basis: GridBasis
    phase: PhaseEstimate

    @property
    def features(self) -> tuple[float, float, float, float]:
        """The relative coherence and centring, and the sine and length ratio of the basis vectors."""
        _, _, across, down = self.basis
        return (
            self.phase.coherence / EVEN_COHERENCE,
            self.phase.centring / EVEN_CENTRING,
            abs((across.conjugate() * down).imag / (across * down)),
            min(abs(across / down), abs(down / across)),
        )

    @property
    def probability(self) -> float:
        """The approximate probability that this is the grid of a symbol."""
        odds = math.prod(map(math.pow, self.features, ODDS_EXPONENTS, strict=True))
        return odds / (1 + odds)


def build_grid_hypothesis(pyramid: Pyramid, basis: GridBasis) -> GridHypothesis:
    """Choose the level of `pyramid` for the pitch of `basis`, and estimate the grid's phase on it."""
    pitch = min(abs(basis.across), abs(basis.down))
    level = min(max(int(math.log2(pitch / MIN_TRACKING_PITCH_PX)), 0), len(pyramid) - 1)
    image, scale = pyramid[level], 1 << level
    return GridHypothesis(
        image,
        scale,
        basis,
        estimate_grid_phase(image, basis.point / scale, basis.across / scale, basis.down / scale),
    )


def track_grid(
    grid_hypothesis: GridHypothesis, tracker_options: TrackerOptions, max_modules: float
) -> TrackedGrid | None:
    """Track `grid_hypothesis` over up to about `max_modules`; return None if its phase is incoherent."""
    image, scale, (_, _, across, down), phase = grid_hypothesis
    if (
        phase.carrier_model.peak_offset != SQUARE_MODULE_CARRIERS.peak_offset
        and grid_hypothesis.probability < CONFIDENT_GRID_PROBABILITY
    ):
        max_modules = min(max_modules, MAX_UNCERTAIN_DOTS)
    arguments = image, phase, across / scale, down / scale, tracker_options.miss_limit, max_modules
    grid, phase_agreement = (
        track_grid_locally(*arguments)
        if tracker_options.use_local_model
        else track_grid_with_cubic(*arguments, tracker_options.stiffness, tracker_options.gain)
    )
    return (
        TrackedGrid(image, scale, grid, phase.carrier_model, phase.mean_level, phase_agreement)
        if phase_agreement >= MIN_PHASE_AGREEMENT
        else None
    )
