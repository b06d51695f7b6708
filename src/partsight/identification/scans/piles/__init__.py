"""Recognition of touching and overlapping parts: propose poses, verify them, and select a set."""
