"""The content-addressed store of the files behind each result."""
