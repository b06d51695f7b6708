"""Fits of geometric primitives to points."""
