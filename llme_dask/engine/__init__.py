"""Runs a stage on Dask, knowing no mathematics."""
