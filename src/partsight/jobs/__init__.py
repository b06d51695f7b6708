"""The public API: one module per job, the result recorder and the executors."""
