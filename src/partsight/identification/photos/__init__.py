"""Part identification in photos, by template retrieval and edge-based pose refinement of CAD models."""
