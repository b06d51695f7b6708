"""One detector for each class of geon, from a face graph to geon candidates."""
