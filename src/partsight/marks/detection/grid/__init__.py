"""Grid-based detection: the spectrum, phase and tracking of a grid of modules."""
