"""From a path or URL to bytes or lines: transports, archives, compression and text encodings."""
