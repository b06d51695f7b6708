"""Conversion of grey levels to reflectance, and of reflectance to contrast and module margins."""

from dataclasses import dataclass

import numpy as np

from partsight.marks.array_types import Float64Array

# The fraction of samples ignored at each extreme. A verifier takes the extremes themselves, but its sensor
# has far less noise than a line camera's.
EXTREME_FRACTION = 0.005
_MIN_DIFFERENCE = 1e-6  # Avoids division by zero for a symbol without contrast.


@dataclass(frozen=True, slots=True)
class Calibration:
    """A linear map from grey level to reflectance, for one camera, exposure and light."""

    gain: float
    offset: float = 0.0

    def compute_reflectance(self, levels: Float64Array) -> Float64Array:
        """Return the reflectance of the grey `levels`, as a fraction."""
        return np.maximum(levels * self.gain + self.offset, 0)


UNCALIBRATED = Calibration(1 / 255)


@dataclass(frozen=True, slots=True)
class ReflectanceLevels:
    """The dark and light reference levels of a symbol, and the threshold between them."""

    dark: float
    threshold: float
    light: float

    @classmethod
    def from_extremes(cls, values: Float64Array) -> ReflectanceLevels:
        """Return the extremes of `values` and their midpoint, as ISO/IEC 15415 defines the levels."""
        dark, light = np.quantile(values, (EXTREME_FRACTION, 1 - EXTREME_FRACTION)).tolist()
        return cls(dark, (dark + light) / 2, light)

    @classmethod
    def from_histogram(cls, values: Float64Array) -> ReflectanceLevels:
        """Return the means of the two classes of `values` with the least variance, as in ISO/IEC 29158."""
        ordered = np.sort(values, axis=None)
        dark_counts = np.arange(1, ordered.size)
        light_counts = ordered.size - dark_counts
        dark_sums = ordered.cumsum()[:-1]
        dark, light = dark_sums / dark_counts, (ordered.sum() - dark_sums) / light_counts
        split = int(np.argmax(dark_counts * light_counts * (light - dark) ** 2))
        return cls(float(dark[split]), float(ordered[split : split + 2].mean()), float(light[split]))

    @property
    def symbol_contrast(self) -> float:
        """The difference between the light and dark levels."""
        return self.light - self.dark

    @property
    def cell_contrast(self) -> float:
        """The difference between the light and dark levels, over the light level."""
        return self.symbol_contrast / max(self.light, _MIN_DIFFERENCE)

    def compute_modulation(self, values: Float64Array) -> Float64Array:
        """Return `values` scaled to -1 at the dark level, 0 at the threshold and +1 at the light level."""
        spans = np.where(values > self.threshold, self.light - self.threshold, self.threshold - self.dark)
        return (values - self.threshold) / np.maximum(spans, _MIN_DIFFERENCE)
