"""Parts that touch, and so are segmented as one object."""
