"""Bernoulli mixture families of marks, or of any objects with binary features (Ferreira et al.)."""
