"""Volumetric primitives of a shape, and the memories that identify a part from them (Léonard et al.)."""
