"""Retrieval of candidate parts and poses from view templates and silhouette geons."""
