"""Detection of symbols in an image, from candidate regions to sampling grids."""
