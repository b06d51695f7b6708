"""Results as documents and data files."""
