"""Identifies parts in a 3D scan: candidate retrieval, then geometric verification."""
