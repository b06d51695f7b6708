"""Process capability, control charts and gauge studies, on arrays of measured values."""
