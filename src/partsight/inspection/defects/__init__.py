"""Detection and diagnosis of defects that belong to no nominal feature."""
