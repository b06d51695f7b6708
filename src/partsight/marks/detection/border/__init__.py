"""Border-based detection: a symbol's outline first, and then its size."""
