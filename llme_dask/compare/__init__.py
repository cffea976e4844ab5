"""Builds several merges, scores them and writes the report."""
