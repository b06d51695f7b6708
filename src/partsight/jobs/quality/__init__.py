"""Jobs for quality engineers: reports of stored results, statistics and gauge studies."""
