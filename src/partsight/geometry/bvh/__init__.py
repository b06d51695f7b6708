"""Closest-point, ray and winding-number queries on a bounding volume hierarchy."""
