"""Merging of the scans of one part in several set-ups."""
