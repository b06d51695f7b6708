"""Where a symbol may lie: corner density on an image pyramid, and a classifier."""
