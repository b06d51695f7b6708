"""Conversion of the grey levels on a sampling grid to soft modules."""
