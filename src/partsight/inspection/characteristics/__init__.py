"""Limits, and the evaluation of features against them."""
