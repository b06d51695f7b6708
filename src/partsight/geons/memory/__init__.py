"""Associative memories that identify a part from a stream of observed geons."""
