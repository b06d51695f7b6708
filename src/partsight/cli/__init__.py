"""The command line: each command parses its arguments, calls a job and prints the result."""
