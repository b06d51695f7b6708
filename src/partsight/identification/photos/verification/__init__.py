"""Refinement and scoring of pose hypotheses against a photo's edges."""
