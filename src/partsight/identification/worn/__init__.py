"""Identifies a mark that is too worn to decode by matching its remaining modules against the register."""
