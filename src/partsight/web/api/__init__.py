"""The HTTP API. Each route parses its request, calls a job and returns JSON."""
