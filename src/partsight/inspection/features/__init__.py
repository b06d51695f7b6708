"""A model's nominal features, and their fits to a scan."""
