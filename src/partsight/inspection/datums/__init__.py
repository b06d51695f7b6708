"""Datum reference frames: contacting datums, datum targets and datum shift."""
