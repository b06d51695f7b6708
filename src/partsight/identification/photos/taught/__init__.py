"""Parts that have no CAD and are recognised from photos of them."""
