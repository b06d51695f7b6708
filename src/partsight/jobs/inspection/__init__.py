"""Selecting the part and the limits that a scan is inspected against."""
