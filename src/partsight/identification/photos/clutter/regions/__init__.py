"""Superpixels, and the regions that may each be one object."""
