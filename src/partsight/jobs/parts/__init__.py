"""Importing, indexing, replacing and looking up catalogue parts."""
