"""Segmentation of meshes and point clouds into analytic faces."""
