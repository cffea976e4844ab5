"""Reads and uses a published version. Imports neither Dask nor Prefect."""
