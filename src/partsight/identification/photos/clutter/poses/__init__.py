"""Poses of parts: their proposals, their verification and their context."""
