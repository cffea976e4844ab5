"""Every option, defined once for flags, config files, Python and flows."""
