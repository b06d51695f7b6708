"""Frames to items: motion detection, tracking, and one result for each item."""
