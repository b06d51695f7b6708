"""Persistence on SQLite or PostgreSQL: the only package that uses SQL."""
