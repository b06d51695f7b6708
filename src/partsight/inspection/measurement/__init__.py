"""From a scan and a coarse pose to the part's deviation field."""
