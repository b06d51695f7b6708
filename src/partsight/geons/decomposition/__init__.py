"""Decomposition of a mesh or a point cloud into geons and connections."""
