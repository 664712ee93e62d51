"""Makes the calls of a verified plan."""
