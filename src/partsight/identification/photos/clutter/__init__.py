"""Identification of touching and overlapping parts on any background: propose, verify, then select."""
