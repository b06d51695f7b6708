"""Rigid registration of a scan to a model."""
