"""From batches of rows to export files."""
