"""Part identification from a mark, a photo or a scan."""
