"""Repair, sampling, adjacency and similarity of triangle meshes."""
