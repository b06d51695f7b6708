"""Sampling, clustering and normals of point clouds."""
