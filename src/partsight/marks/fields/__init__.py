"""Parses a message into fields according to the part marking standards."""
