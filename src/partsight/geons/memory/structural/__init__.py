"""A memory that compares the sizes and spacings of geons, with weights fitted to scans and photos."""
