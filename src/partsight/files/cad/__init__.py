"""Readers of CAD formats, which give models in millimetres."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    """Export `load_model`, importing the readers on first use."""
    if name != "load_model":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.loader").load_model
