"""The built-in `bdi_repair` hooks, with one module for each kind of repair."""
