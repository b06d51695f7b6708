"""Readers of scan formats, which give points in millimetres."""
